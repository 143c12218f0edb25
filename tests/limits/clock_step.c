/* Preloaded, this adds to the wall clock the seconds that the link "clock" names. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time)
{
    int result = (int)syscall(SYS_clock_gettime, clock, time);
    char step[32] = "";
    if (result == 0 && clock == CLOCK_REALTIME && readlink("clock", step, sizeof step - 1) > 0)
        time->tv_sec += atol(step);
    return result;
}
