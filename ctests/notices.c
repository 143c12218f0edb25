/* What the ULOG tells an Enduro/X program whose result may differ though no call fails. */
#include "harness/fields.h"
#include "harness/homes.h"
#include "harness/notices.h"
#include "harness/queues.h"

static void start_with_fields(void)
{
    setenv("NDRX_ULOG", ".", 1);
    start_daemon(NULL);
    use_table();
}

TEST(each_option_that_enduro_x_ignores_is_noted_once)
{
    const struct { TPQCTL ctl; const char *notice; } cases[] = {
        {{.flags = TPQPRIORITY, .priority = 60}, "can change the order"},
        {{.flags = TPQTOP}, "can change the order"},
        {{.flags = TPQEXPTIME_REL, .exp_time = 600}, "the message expires"},
        {{.flags = TPQDELIVERYQOS, .delivery_qos = TPQQOSNONPERSISTENT}, "loses the message"},
        {{.flags = TPQREPLYQOS, .reply_qos = TPQQOSNONPERSISTENT}, "or its reply"},
        {{.flags = TPQREPLYQ, .replyqueue = "R"}, "the request's corrid"},
        {{.flags = TPQFAILUREQ, .failurequeue = "F"}, "the request goes there"},
        {{.cltid = {"mine"}}, "hands ctl.cltid to the reader"},
    };
    start_with_fields();
    for (size_t i = 0; i < COUNT(cases); i++)
        join(SPAWN({
            TPQCTL first = cases[i].ctl;
            TPQCTL second = first;
            OK(put_with("Q", "a", &first, 0));
            CHECK_CONTAINS(notices(), cases[i].notice);
            OK(put_with("Q", "b", &second, 0));
            CHECK_TEXT(notices(), "");
        }));
}

TEST(a_dequeue_is_noted_and_a_plain_enqueue_is_not)
{
    start_with_fields();
    OK(put_with("Q", "a", CTL(.flags = TPQPRIORITY | TPQCORRID | TPQDELIVERYQOS, .priority = 50,
                              .delivery_qos = TPQQOSPERSISTENT, .reply_qos = TPQQOSNONPERSISTENT), 0));
    OK(put_with("Q", "b", CTL(.priority = 99), 0));
    CHECK_TEXT(notices(), "");
    GETS(get("Q"), "a");
    CHECK_CONTAINS(notices(), "sets ctl.flags and ctl.cltid");
    GETS(get_waiting("Q"), "b");
    CHECK_CONTAINS(notices(), "ignores TPQWAIT");
}

TEST(a_name_that_enduro_x_would_cut_and_flags_that_it_would_clear_are_noted)
{
    start_with_fields();
    OK(put("FIFTEEN_BYTES_X", "a"));
    CHECK_EQ(get("Q"), -1);
    CHECK_TEXT(notices(), "");
    OK(put("SIXTEEN_BYTES_XX", "a"));
    CHECK_CONTAINS(notices(), "the whole name counts");
    CHECK_EQ(get_with("Q", CTL(.flags = TPQGETBYCORRID), 0), -1);
    CHECK_CONTAINS(notices(), "they stay for the next call");
}

TEST(fml_is_noted_only_where_it_was_a_type_of_its_own)
{
    write_file("fml.c", INCLUDES "int main(int n, char **v) { tpfree(tpalloc(v[n - 1], NULL, 0)); return 0; }\n");
    RUNS(ENDUROX "buildclient -f fml.c && ./a.out FML");
    RUNS(TUXEDO "buildclient -f fml.c && ./a.out FML32");
    CHECK_TEXT(notices(), "");
    RUNS("./a.out FML");
    CHECK_CONTAINS(notices(), "FML and FML32 are one type");
}

TEST(a_program_that_was_written_for_atmiq_leaves_no_ulog)
{
    start_daemon(NULL);
    unsetenv("NDRX_HOME");
    unsetenv("NDRX_CONFIG");
    OK(put_with("Q", "a", CTL(.flags = TPQTOP), 0));
    GETS(get_waiting("Q"), "a");
    CHECK_TEXT(RUNS("find . -name 'ULOG*'"), "");
}

TEST(a_program_from_a_stand_in_needs_no_variable_to_get_them)
{
    write_file("sum.c", "#include <ubf.h>\n#include <ubf.h>\n"
                        "int main(void) { return !Bboolev(Balloc(1, 8), Bboolco(\"9223372036854775807 + 1\")); }\n");
    const char *builds[] = {ENDUROX "CFLAGS=-fvisibility=hidden buildclient -f sum.c", TUXEDO "buildclient -f sum.c"};
    for (size_t i = 0; i < COUNT(builds); i++) {
        RUNS(builds[i]);
        RUNS("./a.out");
        CHECK_CONTAINS(notices(), "does not wrap");
    }
}

TEST(a_comment_that_ends_a_value_of_an_ini_file_is_noted)
{
    setenv("NDRX_CCONFIG", "app.ini", 1);
    write_file("app.ini", "# site\n[@global] # all\nA=x#y\nB=\"x #y\"\n");
    join(SPAWN(CHECK_EQ(tptoutget(), 30)));
    CHECK_TEXT(notices(), "");
    write_file("app.ini", "[@global]\nA=x #y\n");
    join(SPAWN(CHECK_EQ(tptoutget(), 30)));
    CHECK_CONTAINS(notices(), "may keep the rest of the line");
}

TEST(a_program_that_has_turned_them_off_gets_none)
{
    start_with_fields();
    setenv("ATMIQ_NOTICES", "off", 1);
    OK(put_with("Q", "a", CTL(.flags = TPQTOP), 0));
    GETS(get("Q"), "a");
    CHECK_TEXT(notices(), "");
}

#define SUBSCRIBE(pattern, filter) OK(tpsubscribe(pattern, filter, &(TPEVCTL){TPEVQUEUE, "QSPACE", "Q"}, 0))

TEST(patterns_that_posix_may_read_otherwise_are_noted)
{
    const char *cases[][3] = {
        {"A\\d", NULL, "that POSIX reads otherwise"}, {"A", "b+?", "that POSIX reads otherwise"},
        {"^.{3}$", NULL, "one UTF-8 character"},      {"A", "[^b]c", "one UTF-8 character"},
        {"A", "[\xc3\xa9]", "one UTF-8 character"},
    };
    start_with_fields();
    SUBSCRIBE("A", NULL);
    CHECK_CONTAINS(notices(), "ignores TPEVQUEUE");
    SUBSCRIBE("^A\\.[0-9]+.*[.].+", "PRICE > 1.5");
    SUBSCRIBE("A", "NAME %% '[\\.]'");
    CHECK_TEXT(notices(), "");
    for (size_t i = 0; i < COUNT(cases); i++)
        join(SPAWN({
            SUBSCRIBE(cases[i][0], cases[i][1]);
            CHECK_CONTAINS(notices(), cases[i][2]);
        }));
}

static int holds(UBFH *fields, const char *expression)
{
    char *tree = Bboolco(expression);
    int result = Bboolev(fields, tree);
    Btreefree(tree);
    return result;
}

TEST(an_integer_that_would_wrap_is_noted)
{
    start_with_fields();
    UBFH *fields = holding("TOTAL\t9223372036854775807\n");
    CHECK_EQ(holds(fields, "-TOTAL - 1 < 0 && TOTAL * 2.0 > 0"), 1);
    CHECK_TEXT(notices(), "");
    CHECK_EQ(holds(fields, "TOTAL + 1 > 0"), 1);
    CHECK_CONTAINS(notices(), "does not wrap");
    tpfree((char *)fields);
}

TEST(doubles_that_another_tolerance_would_judge_otherwise_are_noted)
{
    start_with_fields();
    UBFH *fields = holding("PRICE\t1.5\n"), *near = holding("PRICE\t1.50001\n");
    const double just_above = 1.5000001;
    CHECK_EQ(holds(fields, "PRICE == 1.5 && PRICE != 1.501 && PRICE < 1.5000001"), 1);
    CHECK_EQ(Bcmp(fields, fields), 0);
    CHECK_TEXT(notices(), "");
    join(SPAWN(CHECK_EQ(holds(fields, "PRICE == 1.5000001"), 1)));
    CHECK_CONTAINS(notices(), "another tolerance");
    join(SPAWN(CHECK_EQ(Bcmp(fields, near), -1)));
    CHECK_CONTAINS(notices(), "another tolerance");
    CHECK_EQ(Bfindocc(fields, Bfldid("PRICE"), (const char *)&just_above, 0), 0);
    CHECK_CONTAINS(notices(), "another tolerance");
    tpfree((char *)fields);
    tpfree((char *)near);
}

TEST(the_daemon_logs_them_for_a_subscriptions_filter)
{
    start_with_fields();
    SUBSCRIBE("A", "TOTAL + 1 > 0 && PRICE == 1.5000001");
    UBFH *plain = holding("TOTAL\t1\nPRICE\t2\n");
    UBFH *extreme = holding("TOTAL\t9223372036854775807\nPRICE\t1.5\n");
    CHECK_EQ(tppost("A", (char *)plain, 0, 0), 0);
    CHECK(!strstr(read_file("log"), "atmiq differs"));
    CHECK_EQ(tppost("A", (char *)extreme, 0, 0), 1);
    AWAIT(strstr(read_file("log"), "atmiq differs: a result in a UBF filter does not fit a long"));
    AWAIT(strstr(read_file("log"), "atmiq differs: a UBF filter compares doubles"));
    tpfree((char *)plain);
    tpfree((char *)extreme);
}
