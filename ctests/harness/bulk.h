/* Messages of a chosen size, whose every byte follows from their number. */
#ifndef BULK_H
#define BULK_H

#include "queues.h"

static inline int put_bulk(const char *queue, int number, long size)
{
    TPQCTL ctl = {0};
    char *buffer = tpalloc("CARRAY", NULL, size);
    CHECK(buffer);
    memset(buffer, number, (size_t)size);
    memcpy(buffer, &number, sizeof number);
    int result = tpenqueue("QSPACE", queue, &ctl, buffer, size, 0);
    last_diagnostic = ctl.diagnostic;
    tpfree(buffer);
    return result;
}

static inline void take_bulk(const char *queue, int number, long size)
{
    char *buffer = NULL;
    long length = 0;
    OK(tpdequeue("QSPACE", queue, CTL(0), &buffer, &length, 0));
    CHECK_EQ(length, size);
    CHECK_EQ(*(int *)buffer, number);
    CHECK_EQ(buffer[size - 1], (char)number);
    tpfree(buffer);
}

static inline long size_on_disk(const char *path)
{
    struct stat info;
    CHECK_EQ(stat(path, &info), 0);
    return (long)info.st_blocks * 512;
}

#endif
