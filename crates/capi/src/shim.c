/* Entry points that stable Rust cannot define. */
#define _GNU_SOURCE
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

int atmiq_private_userlog(const char *text);

int userlog(const char *format, ...)
{
    int saved_errno = errno;
    char *text = NULL;
    va_list arguments;

    va_start(arguments, format);
    if (format == NULL || vasprintf(&text, format, arguments) < 0)
        text = NULL;
    va_end(arguments);

    int result = atmiq_private_userlog(text);
    free(text);
    errno = saved_errno;
    return result;
}

/* Set while a service runs whose tpreturn is to jump. */
static __thread jmp_buf *landing;

int atmiq_private_return(int rval, long rcode, char *data, long len, long flags);
int atmiq_private_forward(const char *svc, char *data, long len, long flags);

/* The jump lands here, so it crosses the service's frames and none of Rust's. */
void atmiq_private_run_service(void (*service)(void *), void *info, int jumps)
{
    jmp_buf here;
    landing = jumps ? &here : NULL;
    if (_setjmp(here) == 0)
        service(info);
    landing = NULL;
}

void tpreturn(int rval, long rcode, char *data, long len, long flags)
{
    if (atmiq_private_return(rval, rcode, data, len, flags) && landing)
        _longjmp(*landing, 1);
}

void tpforward(const char *svc, char *data, long len, long flags)
{
    if (atmiq_private_forward(svc, data, len, flags) && landing)
        _longjmp(*landing, 1);
}

/* The program's, if it has them. */
__attribute__((weak)) int tpsvrinit(int argc, char **argv);
__attribute__((weak)) void tpsvrdone(void);
__attribute__((weak)) int tpsvrthrinit(int argc, char **argv);
__attribute__((weak)) void tpsvrthrdone(void);

/* <atmiq_tuxedo.h> defines the first, and the option -r of buildserver and buildclient the second. */
__attribute__((weak)) extern int atmiq_tuxedo_sources;
__attribute__((weak)) extern const char atmiq_built_resource[];

bool atmiq_private_has_tuxedo_sources(void)
{
    return &atmiq_tuxedo_sources != NULL;
}

/* The <ubf.h> of the stand-ins for NDRX_HOME and TUXDIR defines it. */
__attribute__((weak)) extern int atmiq_moved_sources;

bool atmiq_private_has_moved_sources(void)
{
    return &atmiq_moved_sources != NULL || atmiq_private_has_tuxedo_sources();
}

const char *atmiq_private_built_resource(void)
{
    return atmiq_built_resource;
}

int ndrx_main_integra(int argc, char **argv, int (*init)(int, char **), void (*done)(void), long flags);

int ndrx_main(int argc, char **argv)
{
    if (tpsvrinit == NULL && tpsvrthrinit == NULL) {
        fputs("this server has no tpsvrinit, or hides it from the atmiq library\n", stderr);
        return EXIT_FAILURE;
    }
    return ndrx_main_integra(argc, argv, tpsvrinit ? tpsvrinit : tpsvrthrinit,
                             tpsvrdone ? tpsvrdone : tpsvrthrdone, 0);
}

/* Generated servers name these two. The switch is not read. */
int _tmbuilt_with_thread_option;
long tmnull_switch[16];

/* Linked with the default tpsvrinit, which calls tpsvrthrinit. */
__attribute__((weak)) extern const char atmiq_default_tpsvrinit;

bool atmiq_private_skips_thread_hook(void)
{
    return _tmbuilt_with_thread_option && &atmiq_default_tpsvrinit == NULL;
}
