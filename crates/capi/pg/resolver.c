#include "resolver.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "atmiq_pg.h"
#include "links.h"

#define OUR_FORMAT 0x61746d71 /* "atmq" */
#define OUR_GTRID_SIZE 24

/* The end of the store's id and the serial, in hex, so that labels sort as transactions do. */
#define LABEL_BYTES 16
#define LABEL_SIZE (2 * LABEL_BYTES + 1)

/* What is left of application_name's 63 bytes. */
#define OWN_NAME_SIZE 25

/* The server, the database, the role that logged in and the role that prepares. */
#define IDENTITY                                                                               \
    "pg_catalog.json_build_array(EXTRACT(epoch FROM pg_catalog.pg_postmaster_start_time()), " \
    "pg_catalog.current_database(), session_user, current_user)"

static bool label_of(const XID *xid, char label[LABEL_SIZE])
{
    if (xid->formatID != OUR_FORMAT || xid->gtrid_length != OUR_GTRID_SIZE)
        return false;
    for (int i = 0; i < LABEL_BYTES; i++)
        sprintf(label + 2 * i, "%02x", (unsigned char)xid->data[OUR_GTRID_SIZE - LABEL_BYTES + i]);
    return true;
}

/* No query can do this: it would take the snapshot before the application has chosen its isolation. */
void append_label(PGconn *connection, const XID *xid, char *sql)
{
    char label[LABEL_SIZE], name[OWN_NAME_SIZE], escaped[2 * OWN_NAME_SIZE];
    if (!label_of(xid, label))
        return;
    const char *own = PQparameterStatus(connection, "application_name");
    snprintf(name, sizeof name, "%s", own ? own : "");
    PQescapeStringConn(connection, escaped, name, strlen(name), NULL);
    sprintf(sql, " SET LOCAL application_name = '%s%satmiq:%s'", escaped, *name ? " " : "", label);
}

bool become_owner(PGconn *connection, const char *gid)
{
    PGresult *result = PQexecParams(connection,
                                    "SELECT pg_catalog.set_config('role', owner, false) "
                                    "FROM pg_catalog.pg_prepared_xacts WHERE gid = $1",
                                    1, NULL, &gid, NULL, NULL, 0);
    bool has_become = PQntuples(result) == 1;
    PQclear(result);
    return has_become;
}

/* Copies the first value of a query's result, or an empty string if it has no row. */
static int query(struct database *database, const char *sql, int count, const char *const *values,
                 char *out, size_t size)
{
    if (!database)
        return XAER_PROTO;
    /* A connection that died while it was free is found out only by using it. */
    for (int attempt = 0;; attempt++) {
        struct link *link = borrow(database);
        if (!link)
            return XAER_RMFAIL;
        if (database->is_resolver)
            PQclear(PQexec(link->connection, "RESET ROLE"));
        PGresult *result = PQexecParams(link->connection, sql, count, NULL, values, NULL, NULL, 0);
        int code = XA_OK;
        if (PQresultStatus(result) == PGRES_TUPLES_OK)
            snprintf(out, size, "%s", PQntuples(result) ? PQgetvalue(result, 0, 0) : "");
        else
            code = fail(PQstatus(link->connection) == CONNECTION_OK ? XAER_RMERR : XAER_RMFAIL,
                        PQerrorMessage(link->connection));
        PQclear(result);
        release(database, link);
        if (code != XAER_RMFAIL || attempt > 0)
            return code;
    }
}

static struct database *as_resolver(int rmid)
{
    struct database *database = find_database(rmid);
    if (database)
        database->is_resolver = true;
    return database;
}

const char *atmiq_pg_switch_identity(int rmid)
{
    static __thread char identity[1024];
    int code = query(find_database(rmid), "SELECT " IDENTITY, 0, NULL, identity, sizeof identity);
    return code == XA_OK ? identity : NULL;
}

int atmiq_pg_switch_vet(const char *identity, int rmid)
{
    /* Only a branch's owner can finish it, and only who has a session's rights can end that. */
    const char *sql =
        "SELECT CASE "
        "WHEN theirs->>0 <> ours->>0 THEN "
        "  'it reaches another server than the client; give host and port in the connection string' "
        "WHEN theirs->>1 <> ours->>1 THEN pg_catalog.format("
        "  'it is in the database %I and the client in %I; give dbname in the connection string', "
        "  ours->>1, theirs->>1) "
        "WHEN pg_catalog.current_setting('is_superuser')::bool THEN '' "
        "WHEN (SELECT rolsuper FROM pg_catalog.pg_roles WHERE rolname = theirs->>2) THEN pg_catalog.format("
        "  'its role is %I and the client''s the superuser %I; give user in the connection string', "
        "  current_user, theirs->>2) "
        "WHEN NOT pg_catalog.pg_has_role(session_user, theirs->>3, "
        "  CASE WHEN pg_catalog.current_setting('server_version_num')::int < 160000 THEN 'MEMBER' ELSE 'SET' END) "
        "THEN pg_catalog.format("
        "  'its role is %1$I and the client''s %2$I; run `GRANT %2$I TO %1$I`, or give user in the "
        "connection string', session_user, theirs->>3) "
        "WHEN NOT (pg_catalog.pg_has_role(theirs->>2, 'USAGE') "
        "  OR pg_catalog.pg_has_role('pg_signal_backend', 'USAGE')) THEN pg_catalog.format("
        "  'its role %1$I cannot end a session of %2$I at a timeout; run `GRANT pg_signal_backend TO %1$I`', "
        "  current_user, theirs->>2) "
        "ELSE '' END FROM (SELECT $1::json AS theirs, " IDENTITY " AS ours) AS identities";
    char refusal[512];
    int code = query(as_resolver(rmid), sql, 1, &identity, refusal, sizeof refusal);
    return code == XA_OK && *refusal ? fail(XAER_RMERR, refusal) : code;
}

int atmiq_pg_switch_outcome(uint64_t txid, int rmid)
{
    char number[24], status[16];
    snprintf(number, sizeof number, "%" PRIu64, txid);
    int code = query(find_database(rmid), "SELECT pg_catalog.txid_status($1)", 1, (const char *[]){number},
                     status, sizeof status);
    /* The server refuses a number that it has yet to give out, as after a failover that lost the branch. */
    if (code != XA_OK)
        return code == XAER_RMERR ? XA_HEURHAZ : code;
    if (strcmp(status, "committed") == 0)
        return XA_HEURCOM;
    if (strcmp(status, "aborted") == 0)
        return XA_HEURRB;
    /* It is in progress, or too old to be known. */
    return *status ? XAER_RMFAIL : XA_HEURHAZ;
}

int atmiq_pg_switch_evict(const XID *first, const XID *last, int rmid)
{
    char from[LABEL_SIZE], through[LABEL_SIZE], ended[8];
    if (!label_of(first, from) || !label_of(last, through))
        return XAER_INVAL;
    return query(as_resolver(rmid),
                 "SELECT pg_catalog.pg_terminate_backend(pid) FROM pg_catalog.pg_stat_activity "
                 "WHERE datname = pg_catalog.current_database() "
                 "AND pg_catalog.substring(application_name, 'atmiq:([0-9a-f]{32})$') COLLATE \"C\" "
                 "BETWEEN $1 AND $2",
                 2, (const char *[]){from, through}, ended, sizeof ended);
}
