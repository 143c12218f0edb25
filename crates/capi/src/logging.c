/* The calls of ndebug.h that format with the C library. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

bool atmiq_private_is_logged(int level);
void tplog(int level, const char *message);
int Bfprint(const void *buffer, FILE *stream);

void atmiq_logf(int level, const char *format, ...)
{
    int saved_errno = errno;
    char *text;
    va_list arguments;

    if (format == NULL || !atmiq_private_is_logged(level))
        return;
    va_start(arguments, format);
    errno = saved_errno; /* For %m. */
    if (vasprintf(&text, format, arguments) >= 0) {
        tplog(level, text);
        free(text);
    }
    va_end(arguments);
    errno = saved_errno;
}

void tplogprintubf(int level, const char *title, const void *buffer)
{
    char *text = NULL;
    size_t length;
    FILE *stream = atmiq_private_is_logged(level) ? open_memstream(&text, &length) : NULL;

    if (stream == NULL)
        return;
    fprintf(stream, "%s\n", title ? title : "");
    if (Bfprint(buffer, stream) == -1)
        fputs("(not a valid UBF buffer)", stream);
    if (fclose(stream) == 0)
        tplog(level, text);
    free(text);
}
