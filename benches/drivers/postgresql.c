/* A table as a queue, through libpq's prepared statements. BENCH_ADDRESS is a connection string. */
#include <libpq-fe.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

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
    expect_body(PQgetvalue(result, 0, 0), (size_t)PQgetlength(result, 0, 0));
    PQclear(result);
}

static void transaction(void)
{
    PQclear(run("begin"));
    dequeue();
    enqueue();
    PQclear(run("commit"));
}

static void execute(const char *statement)
{
    PQclear(checked(PQexec(database, statement)));
}

static void two_phase_commit(void)
{
    char statement[64];
    PQclear(run("begin"));
    enqueue();
    snprintf(statement, sizeof statement, "PREPARE TRANSACTION '%d'", getpid());
    execute(statement);
    snprintf(statement, sizeof statement, "COMMIT PREPARED '%d'", getpid());
    execute(statement);
}

static void vacuum(void)
{
    execute("VACUUM queue");
}

static void clear(void)
{
    execute("TRUNCATE queue");
}

static void length(void)
{
    PGresult *result = checked(PQexec(database, "SELECT count(*) FROM queue"));
    expect_length(atol(PQgetvalue(result, 0, 0)));
    PQclear(result);
}

const struct operation operations[] = {
    {"enqueue", .call = enqueue},
    {"dequeue", .call = dequeue},
    {"transaction", .call = transaction},
    {"two-phase-commit", .call = two_phase_commit},
    {"vacuum", .call = vacuum},
    {"clear", .call = clear},
    {"length", .call = length},
    {0},
};
