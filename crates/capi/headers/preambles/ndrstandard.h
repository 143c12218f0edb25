#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXSUCCEED 0
#define EXFAIL (-1)
#define EXTRUE 1
#define EXFALSE 0
#define EXEOS '\0'

#define expublic
#define exprivate static
#define NDRX_API

/* For a function that cleans up under the label `out`. */
#define EXFAIL_OUT(result) \
    do {                   \
        (result) = EXFAIL; \
        goto out;          \
    } while (0)

#define N_DIM(array) (sizeof(array) / sizeof *(array))
#define NDRX_MIN(a, b) ((a) < (b) ? (a) : (b))
#define NDRX_MAX(a, b) ((a) > (b) ? (a) : (b))

#define NDRX_MALLOC malloc
#define NDRX_CALLOC calloc
#define NDRX_REALLOC realloc
#define NDRX_STRDUP strdup
#define NDRX_FREE free
#define NDRX_FOPEN fopen
#define NDRX_FCLOSE fclose

/* Copy as much of a string as fits, and terminate it. The first form takes an array. */
#define NDRX_STRCPY_SAFE(target, source) atmiq_copy_string(target, source, sizeof(target))
#define NDRX_STRCPY_SAFE_DST(target, source, size) atmiq_copy_string(target, source, size)

static __inline__ void atmiq_copy_string(char *target, const char *source, size_t size)
{
    for (; size > 1 && *source != EXEOS; size--)
        *target++ = *source++;
    if (size > 0)
        *target = EXEOS;
}
