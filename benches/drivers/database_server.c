/* The service ECHO gives back its request, once it has inserted it as postgresql.c would. */
#include <atmi.h>
#include <atmiq_pg.h>
#include <libpq-fe.h>
#include <stdio.h>

#define BINARY 1

static void ECHO(TPSVCINFO *request)
{
    const char *values[] = {request->data};
    const int lengths[] = {(int)request->len}, formats[] = {BINARY};
    PGconn *database = atmiq_pg_connection(NULL);
    PGresult *result =
        PQexecParams(database, "INSERT INTO queue (body) VALUES ($1)", 1, NULL, values, lengths, formats, BINARY);
    int is_inserted = PQresultStatus(result) == PGRES_COMMAND_OK;
    if (!is_inserted)
        fprintf(stderr, "ECHO: %s\n", database ? PQerrorMessage(database) : atmiq_pg_switch_error());
    PQclear(result);
    tpreturn(is_inserted ? TPSUCCESS : TPFAIL, 0, request->data, request->len, 0);
}

int tpsvrinit(int argc, char **argv)
{
    (void)argc;
    (void)argv;
    return tpopen() == -1 ? -1 : tpadvertise("ECHO", ECHO);
}
