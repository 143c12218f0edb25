/* A table as a queue, through libpq's prepared statements. BENCH_ADDRESS is a connection string. */
#include <libpq-fe.h>

#include "driver.h"

#define BINARY 1

static PGconn *database;

static PGresult *checked(PGresult *result)
{
    ExecStatusType status = PQresultStatus(result);
    REQUIRE(status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK, PQerrorMessage(database));
    return result;
}

static void prepare(const char *name, const char *statement)
{
    PQclear(checked(PQprepare(database, name, statement, 0, NULL)));
}

static PGresult *run(const char *name)
{
    return checked(PQexecPrepared(database, name, 0, NULL, NULL, NULL, BINARY));
}

void attach(void)
{
    database = PQconnectdb(setting("BENCH_ADDRESS"));
    REQUIRE(PQstatus(database) == CONNECTION_OK, PQerrorMessage(database));
    prepare("begin", "BEGIN");
    prepare("commit", "COMMIT");
    prepare("enqueue", "INSERT INTO queue (body) VALUES ($1)");
    prepare("dequeue", "DELETE FROM queue WHERE id = "
                       "(SELECT id FROM queue ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING body");
}

static void enqueue(void)
{
    const char *values[] = {body};
    const int lengths[] = {(int)body_size}, formats[] = {BINARY};
    PQclear(checked(PQexecPrepared(database, "enqueue", 1, values, lengths, formats, BINARY)));
}

static void dequeue(void)
{
    PGresult *result = run("dequeue");
    REQUIRE(PQntuples(result) == 1, "the queue is empty");
    REQUIRE(PQgetlength(result, 0, 0) == (int)body_size, "the message has another size");
    PQclear(result);
}

static void transaction(void)
{
    PQclear(run("begin"));
    dequeue();
    enqueue();
    PQclear(run("commit"));
}

/* Dead rows go too, so that no round pays for those of the one before. */
static void clear(void)
{
    PQclear(checked(PQexec(database, "TRUNCATE queue")));
}

const struct operation operations[] = {
    {"enqueue", enqueue, NULL},
    {"dequeue", dequeue, NULL},
    {"transaction", transaction, NULL},
    {"clear", clear, NULL},
    {0},
};
