/* Preloaded into the daemon. Each sync of the journal adds a byte to the file "syncs". While the
 * file "stall" exists, one waits; and if "die" exists, the daemon is killed just after one. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static long (*kernel)(long, ...);

__attribute__((constructor)) static void find_kernel(void)
{
    *(void **)&kernel = dlsym(RTLD_NEXT, "syscall");
}

static int is_journal(int file)
{
    char link[32], path[4096] = "";
    sprintf(link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, ".db-redo");
}

static void before_sync(void)
{
    int counter = open("syncs", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (write(counter, ".", 1) != 1 || close(counter) != 0)
        raise(SIGABRT);
    while (access("stall", F_OK) == 0)
        usleep(1000);
}

static long after_sync(long result)
{
    if (unlink("die") == 0)
        raise(SIGKILL);
    return result;
}

/* On a file system with no direct writes. */
int fdatasync(int file)
{
    if (!is_journal(file))
        return (int)kernel(SYS_fdatasync, file);
    before_sync();
    return (int)after_sync(kernel(SYS_fdatasync, file));
}

ssize_t pwrite64(int file, const void *bytes, size_t count, off64_t at)
{
    if (!(fcntl(file, F_GETFL) & O_DSYNC) || !is_journal(file))
        return kernel(SYS_pwrite64, file, bytes, count, at);
    before_sync();
    return after_sync(kernel(SYS_pwrite64, file, bytes, count, at));
}

/* The one overlapped write of the journal. A thread submits it, so that the daemon goes on. */
static long context;
static struct iocb request;

static void *submit(void *unused)
{
    struct iocb *list[] = {&request};
    before_sync();
    if (access("die", F_OK) == 0)
        after_sync(kernel(SYS_pwrite64, request.aio_fildes, request.aio_buf, request.aio_nbytes, request.aio_offset));
    if (kernel(SYS_io_submit, context, 1L, list) != 1)
        raise(SIGABRT);
    return unused;
}

long syscall(long number, ...)
{
    long a[6];
    va_list list;
    va_start(list, number);
    for (int i = 0; i < 6; i++)
        a[i] = va_arg(list, long);
    va_end(list);
    if (number != SYS_io_submit || !is_journal((int)(*(struct iocb **)a[2])->aio_fildes))
        return kernel(number, a[0], a[1], a[2], a[3], a[4], a[5]);
    pthread_t thread;
    context = a[0];
    request = **(struct iocb **)a[2];
    return pthread_create(&thread, NULL, submit, NULL) == 0 && pthread_detach(thread) == 0 ? 1 : -1;
}
