/* ndebug.h and ndrstandard.h. */
#include <ndebug.h>
#include <xatmi.h>

#include "harness/fields.h"

TEST(log_macros_format_and_mind_the_level)
{
    setenv("ATMIQ_TPLOG", "trace", 1);
    unsetenv("ATMIQ_TPLOG_LEVEL");
    errno = ENOENT;
    NDRX_LOG(log_error, "%s %d %m", "one", 1);
    CHECK_EQ(errno, ENOENT);
    TP_LOG(log_info, "two");
    UBF_LOG(log_debug, "hidden");
    NDRX_DUMP(log_dump, "hidden", "x", 1);
    TP_DUMP(log_warn, "bytes", "0123456789abcdef\0\n", 18);
    UBFH *fields = holding("NAME\tAnn\n");
    tplogprintubf(log_info, "order", fields);
    release(fields);

    const char *log = read_file("trace");
    CHECK_CONTAINS(log, ":2:one 1 No such file or directory\n");
    CHECK_CONTAINS(log, ":4:two\n");
    CHECK_CONTAINS(log, ":3:bytes\n\t0000:   30 31 32 33 34 35 36 37 38 39 61 62 63 64 65 66   0123456789abcdef\n"
                        "\t0010:   00 0a    ");
    CHECK_CONTAINS(log, ":4:order\n\tNAME\tAnn\n");
    CHECK(!strstr(log, "hidden"));

    TP_DUMP(log_error, "none", NULL, 4);
    BECAUSE("data is NULL");
}

exprivate int checked(int number)
{
    int ret = EXSUCCEED;
    if (number < 0)
        EXFAIL_OUT(ret);
    ret = EXTRUE;
out:
    return ret;
}

TEST(standard_macros_do_what_their_names_say)
{
    char small[4];
    NDRX_STRCPY_SAFE(small, "longer");
    CHECK_TEXT(small, "lon");
    NDRX_STRCPY_SAFE_DST(small, "x", 0);
    CHECK_TEXT(small, "lon");
    CHECK(N_DIM(small) == 4 && checked(-1) == -1 && checked(1) == 1);
}
