#include <sys/resource.h>

#include <ubf.h>

#include "harness/queues.h"

TEST(a_message_that_no_daemon_takes_is_refused_uncopied)
{
    const long length = (512L << 20) + 1;
    struct rusage usage;
    /* Never written, so it takes no memory unless it is copied. */
    char *data = tpalloc("CARRAY", NULL, length);
    CHECK(data);
    FAILS(tpenqueue("QSPACE", "Q", CTL(0), data, length, 0), TPEINVAL);
    BECAUSE("more than any message can have");
    CHECK_EQ(getrusage(RUSAGE_SELF, &usage), 0);
    CHECK(usage.ru_maxrss < length / 1024 / 2);
    tpfree(data);
}

/* Leaves the process `spare` bytes more than it has now. */
static void cap_memory(long spare)
{
    const char *used = strstr(read_file("/proc/self/status"), "VmData:");
    struct rlimit limit;
    CHECK(used && getrlimit(RLIMIT_DATA, &limit) == 0);
    limit.rlim_cur = (rlim_t)(atol(used + strlen("VmData:")) * 1024 + spare);
    CHECK_EQ(setrlimit(RLIMIT_DATA, &limit), 0);
}

TEST(a_call_without_the_memory_for_its_message_fails_and_loses_nothing)
{
    const long size = 40L << 20;
    long length = 0;
    start_daemon(NULL);
    char *data = tpalloc("CARRAY", NULL, size), *fields = tpalloc("UBF", NULL, size + 1024);
    CHECK(data && fields);
    OK(Bchg((UBFH *)fields, Bmkfldid(BFLD_CARRAY, 1), 0, data, (BFLDLEN)size));
    cap_memory(size / 2);
    /* A CARRAY is sent from where it is. The other calls need one copy. */
    OK(tpenqueue("QSPACE", "Q", CTL(0), data, size, 0));
    FAILS(tpenqueue("QSPACE", "Q", CTL(0), fields, 0, 0), TPEOS);
    BECAUSE("cannot allocate");
    FAILS(tpdequeue("QSPACE", "Q", CTL(0), &data, &length, 0), TPEOS);
    BECAUSE("cannot allocate");
    OK(put("SMALL", "still works"));
    cap_memory(size + size / 2);
    OK(tpdequeue("QSPACE", "Q", CTL(.flags = TPQWAIT), &data, &length, 0));
    CHECK_EQ(length, size);
    CHECK_EQ(queue_count("Q", "depth"), 0);
    tpfree(data);
    tpfree(fields);
}
