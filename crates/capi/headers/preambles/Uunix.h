#include <stdio.h>

#include "atmi.h"

/* No number says which system call failed: tpstrerror names it in words. */
#define Uunixerr 0
#define Uunix_err(message) ((void)fprintf(stderr, "%s: %s\n", message, tpstrerror(tperrno)))
