/* UBF calls, with no daemon. The fields are longs, strings, doubles and carrays in turn, and so are not
 * in the order of their ids. A string or a carray has `body_size` bytes.
 * Each timed call goes `depth` times over 40 fields, or over a table's five columns. */
#include <stdlib.h>
#include <string.h>
#include <ubf.h>

#include "driver.h"

#define CALL(call) REQUIRE((call) != -1, Bstrerror(Berror))
#define FIELDS 40
#define COLUMNS 5

static struct field {
    BFLDID id;
    const char *value;
    BFLDLEN length;
} fields[FIELDS];

static UBFH *buffer, *other;
static char *found;
static BFLDLEN room;

static UBFH *allocate(size_t count)
{
    UBFH *made = Balloc((BFLDOCC)count, (BFLDLEN)count * room);
    REQUIRE(made, Bstrerror(Berror));
    return made;
}

void attach(void)
{
    static const long number = 1234567;
    static const double amount = 1234.5;
    room = (BFLDLEN)(body_size + sizeof number);
    char *string = calloc(body_size, 1);
    REQUIRE(string && (found = malloc((size_t)room)), "out of memory");
    memset(string, 's', body_size - 1);
    const struct field kinds[] = {
        {BFLD_LONG, (const char *)&number, sizeof number},
        {BFLD_STRING, string, (BFLDLEN)body_size},
        {BFLD_DOUBLE, (const char *)&amount, sizeof amount},
        {BFLD_CARRAY, body, (BFLDLEN)body_size},
    };
    for (int i = 0; i < FIELDS; i++) {
        fields[i] = kinds[i % 4];
        fields[i].id = Bmkfldid(fields[i].id, 1001 + i);
    }
}

static void add_fields(int count)
{
    for (const struct field *field = fields; field < fields + count; field++)
        CALL(Badd(buffer, field->id, field->value, field->length));
}

static void empty(void)
{
    CALL(Binit(buffer, (BFLDLEN)Bsizeof(buffer)));
}

static void check_fields(int count, BFLDOCC occurrences)
{
    REQUIRE(Bnum(buffer) == count * occurrences, "the buffer has another number of fields");
    for (const struct field *field = fields; field < fields + count; field++) {
        BFLDLEN length = room;
        CALL(Bget(buffer, field->id, occurrences - 1, found, &length));
        REQUIRE(length == field->length && !memcmp(found, field->value, (size_t)length), "a value differs");
    }
}

static void make_record(void)
{
    buffer = allocate(FIELDS);
    other = allocate(FIELDS);
    add_fields(FIELDS);
}

static void check_record(void)
{
    check_fields(FIELDS, 1);
}

static void add(void)
{
    for (size_t pass = 0; pass < depth; pass++) {
        empty();
        add_fields(FIELDS);
    }
}

static void get(void)
{
    for (size_t pass = 0; pass < depth; pass++)
        for (int i = 0; i < FIELDS; i++) {
            BFLDLEN length = room;
            CALL(Bget(buffer, fields[i].id, 0, found, &length));
            REQUIRE(length == fields[i].length, "a value differs");
        }
}

static void change(void)
{
    for (size_t pass = 0; pass < depth; pass++)
        for (int i = 0; i < FIELDS; i++)
            CALL(Bchg(buffer, fields[i].id, 0, fields[i].value, fields[i].length));
}

static void next(void)
{
    for (size_t pass = 0; pass < depth; pass++) {
        BFLDID id = BFIRSTFLDID;
        BFLDOCC occurrence = 0, seen = 0;
        for (BFLDLEN length = room; Bnext(buffer, &id, &occurrence, found, &length) == 1; length = room)
            seen++;
        REQUIRE(seen == FIELDS, Bstrerror(Berror));
    }
}

static void convert(void)
{
    for (size_t pass = 0; pass < depth; pass++)
        for (int i = 0; i < FIELDS; i++)
            REQUIRE(CBfind(buffer, fields[i].id, 0, NULL, BFLD_STRING), Bstrerror(Berror));
}

static void update(void)
{
    for (size_t pass = 0; pass < depth; pass++) {
        CALL(Bcpy(other, buffer));
        CALL(Bupdate(buffer, other));
    }
}

/* The floor of the others: each value is copied, with no buffer to search. */
static void copy(void)
{
    for (size_t pass = 0; pass < depth; pass++)
        for (int i = 0; i < FIELDS; i++) {
            memcpy(found, fields[i].value, (size_t)fields[i].length);
            __asm__ volatile("" ::: "memory");
        }
}

static void make_table(void)
{
    buffer = allocate(COLUMNS * depth);
}

static void fill_table(void)
{
    empty();
    for (size_t row = 0; row < depth; row++)
        add_fields(COLUMNS);
}

static void check_table(void)
{
    check_fields(COLUMNS, (BFLDOCC)depth);
}

const struct operation operations[] = {
    {"add", .call = add, .start = make_record, .finish = check_record},
    {"get", .call = get, .start = make_record, .finish = check_record},
    {"change", .call = change, .start = make_record, .finish = check_record},
    {"next", .call = next, .start = make_record},
    {"convert", .call = convert, .start = make_record},
    {"update", .call = update, .start = make_record, .finish = check_record},
    {"copy", .call = copy},
    {"fill-table", .call = fill_table, .start = make_table, .finish = check_table},
    {0},
};
