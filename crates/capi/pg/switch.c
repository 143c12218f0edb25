/* XA over libpq and PREPARE TRANSACTION. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "atmiq_pg.h"
#include "links.h"
#include "resolver.h"

/* Lasts as long as the transaction that we began, so it shows if that has been replaced. */
#define MARKER "atmiq.in_branch"

/* SQLSTATEs. */
#define NO_SUCH_GID "42704"
#define NOT_IN_THIS_STATE "55000"
#define NOT_PERMITTED "42501"

/* What a statement came to. */
struct outcome {
    bool is_ok;
    /* The connection broke, so the statement may or may not have run. */
    bool is_lost;
    char sqlstate[6];
    /* The command tag, or the first value of a query. */
    char text[32];
};

/* After a failed write, libpq takes a connection for sound until it has read to its end. */
static void look_for_end(struct link *link)
{
    for (int reads = 0; reads < 2 && PQconsumeInput(link->connection); reads++)
        continue;
}

static struct outcome run(struct link *link, const char *statement, const char *gid)
{
    char sql[GID_SIZE + 64];
    if (gid)
        snprintf(sql, sizeof sql, "%s '%s'", statement, gid);
    PGresult *result = PQexec(link->connection, gid ? sql : statement);
    ExecStatusType status = PQresultStatus(result);
    const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    struct outcome outcome = {
        .is_ok = status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK,
    };
    snprintf(outcome.sqlstate, sizeof outcome.sqlstate, "%s", sqlstate ? sqlstate : "");
    if (outcome.is_ok)
        snprintf(outcome.text, sizeof outcome.text, "%s",
                 PQntuples(result) ? PQgetvalue(result, 0, 0) : PQcmdStatus(result));
    else
        fail(0, PQerrorMessage(link->connection));
    PQclear(result);
    if (!outcome.is_ok)
        look_for_end(link);
    /* An error without a SQLSTATE is not the server's. */
    outcome.is_lost = !outcome.is_ok && (!*outcome.sqlstate || PQstatus(link->connection) != CONNECTION_OK);
    return outcome;
}

static int rollback_code(const char *sqlstate)
{
    /* The server lacks a resource, or prepares nothing: no fault of this transaction's. */
    if (strncmp(sqlstate, "53", 2) == 0 || strcmp(sqlstate, NOT_IN_THIS_STATE) == 0)
        return XA_RBOTHER;
    if (strcmp(sqlstate, "40P01") == 0)
        return XA_RBDEADLOCK;
    if (strncmp(sqlstate, "40", 2) == 0)
        return XA_RBTRANSIENT;
    return strncmp(sqlstate, "23", 2) == 0 ? XA_RBINTEGRITY : XA_RBROLLBACK;
}

/* A call on one branch, once its arguments are checked. */
struct call {
    struct database *database;
    char gid[GID_SIZE];
    /* Whether it is the branch that this thread is working in. */
    bool is_own;
};

static int check(struct call *call, XID *xid, int rmid, long flags, bool flags_are_valid)
{
    fail(0, "");
    if (flags & TMASYNC)
        return XAER_ASYNC;
    if (!(call->database = find_database(rmid)))
        return XAER_PROTO;
    if (!flags_are_valid || !gid_from_xid(xid, call->gid))
        return XAER_INVAL;
    struct link *own = call->database->link;
    call->is_own = own && own->state == ACTIVE && strcmp(own->gid, call->gid) == 0;
    return XA_OK;
}

static int reshelve(struct link *link, int code)
{
    shelve(link);
    return code;
}

/* Rolls back a branch that is not prepared, and gives `code`. */
static int abandon(struct call *call, struct link *link, int code)
{
    if (PQtransactionStatus(link->connection) != PQTRANS_IDLE)
        PQclear(PQexec(link->connection, "ROLLBACK"));
    release(call->database, link);
    return code;
}

static int pg_open(char *info, int rmid, long flags)
{
    if (flags != TMNOFLAGS)
        return flags & TMASYNC ? XAER_ASYNC : XAER_INVAL;
    struct database *database = find_database(rmid);
    if (database)
        return own_link(database) ? XA_OK : XAER_RMERR;
    if (!(database = add_database(rmid, info ? info : "")))
        return fail(XAER_RMERR, "out of memory");
    struct link *link = own_link(database);
    struct outcome limit = link ? run(link, "SHOW max_prepared_transactions", NULL) : (struct outcome){0};
    if (limit.is_ok && atoi(limit.text) > 0)
        return XA_OK;
    if (limit.is_ok)
        fail(0, "the server's max_prepared_transactions is 0; raise it and restart the server");
    remove_database(database);
    return XAER_RMERR;
}

static int pg_close(char *info, int rmid, long flags)
{
    (void)info;
    if (flags != TMNOFLAGS)
        return flags & TMASYNC ? XAER_ASYNC : XAER_INVAL;
    struct database *database = find_database(rmid);
    if (database && database->link && database->link->state == ACTIVE)
        return XAER_PROTO;
    if (database)
        remove_database(database);
    return XA_OK;
}

static int begin_branch(struct call *call, const XID *xid)
{
    /* A connection that died while it was free is found out only by using it. */
    for (int attempt = 0; attempt < 2; attempt++) {
        struct link *link = own_link(call->database);
        if (!link)
            break;
        if (PQtransactionStatus(link->connection) != PQTRANS_IDLE)
            return fail(XAER_OUTSIDE, "the connection is in a transaction of the application's own");
        char sql[256] = "BEGIN; SET LOCAL " MARKER " = 'on';";
        append_label(link->connection, xid, sql + strlen(sql));
        struct outcome begun = run(link, sql, NULL);
        if (begun.is_ok) {
            link->state = ACTIVE;
            strcpy(link->gid, call->gid);
            return XA_OK;
        }
        if (!begun.is_lost)
            return XAER_RMERR;
    }
    return XAER_RMFAIL;
}

static int pg_start(XID *xid, int rmid, long flags)
{
    struct call call;
    long how = flags & ~TMNOWAIT;
    int code = check(&call, xid, rmid, flags, how == TMNOFLAGS || how == TMJOIN || how == TMRESUME);
    if (code != XA_OK)
        return code;
    struct link *own = call.database->link;
    if (own && own->state == ACTIVE)
        return call.is_own && how == TMNOFLAGS ? XAER_DUPID : XAER_PROTO;
    struct link *link = unshelve(rmid, call.gid);
    if (how == TMNOFLAGS)
        return link ? reshelve(link, XAER_DUPID) : begin_branch(&call, xid);
    if (!link)
        return fail(XAER_NOTA, "a branch can be joined only in the process that started it");
    if (link->doom)
        return reshelve(link, link->doom);
    if (link->state != (how == TMJOIN ? IDLE : SUSPENDED))
        return reshelve(link, XAER_PROTO);
    link->state = ACTIVE;
    call.database->link = link;
    if (own)
        release(call.database, own);
    return XA_OK;
}

static int escape(struct link *link)
{
    link->has_escaped = true;
    return fail(XA_RBPROTO, "the application ended the transaction itself");
}

static int doom_of(struct link *link)
{
    if (*PQerrorMessage(link->connection))
        look_for_end(link);
    switch (PQtransactionStatus(link->connection)) {
    case PQTRANS_INTRANS:
        return 0;
    case PQTRANS_INERROR:
        return fail(XA_RBROLLBACK, "a statement in the transaction failed");
    case PQTRANS_IDLE:
        return escape(link);
    case PQTRANS_ACTIVE:
        return fail(XA_RBPROTO, "the application left a statement running");
    default:
        return fail(XA_RBCOMMFAIL, "the connection was lost");
    }
}

static int pg_end(XID *xid, int rmid, long flags)
{
    struct call call;
    bool suspends = (flags & ~TMMIGRATE) == TMSUSPEND;
    int code = check(&call, xid, rmid, flags, suspends || flags == TMSUCCESS || flags == TMFAIL);
    if (code != XA_OK)
        return code;
    struct link *link = call.is_own ? call.database->link : unshelve(rmid, call.gid);
    if (!link)
        return XAER_NOTA;
    if (call.is_own)
        call.database->link = NULL;
    else if (link->state != SUSPENDED || suspends)
        return reshelve(link, link->doom ? link->doom : XAER_PROTO);
    code = doom_of(link);
    code = link->doom = flags == TMFAIL ? XA_RBROLLBACK : code;
    link->state = suspends && !code ? SUSPENDED : IDLE;
    return reshelve(link, code);
}

/* Of the branch that this thread last checked for its first phase, or 0 if that wrote nothing. */
static __thread uint64_t inspected_txid;

uint64_t atmiq_pg_switch_local_id(void)
{
    return inspected_txid;
}

/* Gives 0 if the transaction is still the one that we began. */
static int inspect(struct link *link)
{
    struct outcome found = run(link, "SELECT CASE pg_catalog.current_setting('" MARKER "', true) WHEN 'on' "
                                     "THEN pg_catalog.concat(pg_catalog.txid_current_if_assigned(), ' ', "
                                     "pg_catalog.current_setting('transaction_read_only')) END", NULL);
    if (!found.is_ok)
        return found.is_lost ? XA_RBCOMMFAIL : rollback_code(found.sqlstate);
    char *rest;
    inspected_txid = strtoull(found.text, &rest, 10);
    link->is_read_only = strcmp(rest, " on") == 0;
    return found.text[0] ? 0 : escape(link);
}

/* Takes the link of a branch that is ready for its first phase, or gives the reason. */
static int take_idle(struct call *call, struct link **link)
{
    if (call->is_own)
        return XAER_PROTO;
    if (!(*link = unshelve(call->database->rmid, call->gid)))
        return fail(XAER_NOTA, "a branch can be prepared only in the process that started it");
    if ((*link)->state != IDLE)
        return reshelve(*link, XAER_PROTO);
    int doom = (*link)->doom ? (*link)->doom : inspect(*link);
    /* One that escaped stays, for xa_rollback to say that its outcome is not known. */
    if ((*link)->has_escaped)
        return reshelve(*link, (*link)->doom = doom);
    return doom ? abandon(call, *link, doom) : XA_OK;
}

/* Ends the connection's transaction with COMMIT or PREPARE TRANSACTION. */
static int conclude(struct call *call, struct link *link, const char *statement, const char *gid)
{
    struct outcome outcome = run(link, statement, gid);
    int code = outcome.is_ok ? XA_OK : outcome.is_lost ? XAER_RMFAIL : rollback_code(outcome.sqlstate);
    /* For a transaction that had failed, both succeed by rolling back. */
    return abandon(call, link, strcmp(outcome.text, "ROLLBACK") == 0 ? XA_RBROLLBACK : code);
}

static int pg_prepare(XID *xid, int rmid, long flags)
{
    struct call call;
    struct link *link;
    int code = check(&call, xid, rmid, flags, flags == TMNOFLAGS);
    if (code != XA_OK || (code = take_idle(&call, &link)) != XA_OK)
        return code;
    /* Having written no row here proves nothing: it may have written through a foreign table. */
    if (!link->is_read_only || inspected_txid)
        return conclude(&call, link, "PREPARE TRANSACTION", call.gid);
    code = conclude(&call, link, "COMMIT", NULL);
    return code == XA_OK ? XA_RDONLY : code;
}

static int finish_prepared(struct call *call, const char *statement)
{
    struct link *link = borrow(call->database);
    if (!link)
        return XAER_RMFAIL;
    struct outcome outcome = run(link, statement, call->gid);
    if (strcmp(outcome.sqlstate, NOT_PERMITTED) == 0 && become_owner(link->connection, call->gid)) {
        outcome = run(link, statement, call->gid);
        /* The resolver's next branch will have the same owner. */
        if (!call->database->is_resolver)
            PQclear(PQexec(link->connection, "RESET ROLE"));
    }
    release(call->database, link);
    if (outcome.is_ok)
        return XA_OK;
    if (strcmp(outcome.sqlstate, NO_SUCH_GID) == 0)
        return XAER_NOTA;
    /* Never XAER_RMERR, which would say that the branch is gone. */
    return strcmp(outcome.sqlstate, NOT_IN_THIS_STATE) == 0 ? XA_RETRY : XAER_RMFAIL;
}

static int pg_commit(XID *xid, int rmid, long flags)
{
    struct call call;
    struct link *link;
    int code = check(&call, xid, rmid, flags, !(flags & ~(TMONEPHASE | TMNOWAIT)));
    if (code != XA_OK)
        return code;
    if (flags & TMONEPHASE) {
        if ((code = take_idle(&call, &link)) == XA_OK)
            return conclude(&call, link, "COMMIT", NULL);
        link = code == XA_RBPROTO ? unshelve(rmid, call.gid) : NULL;
        return link ? abandon(&call, link, XA_HEURHAZ) : code;
    }
    if (call.is_own)
        return XAER_PROTO;
    link = unshelve(rmid, call.gid);
    return link ? reshelve(link, XAER_PROTO) : finish_prepared(&call, "COMMIT PREPARED");
}

static int pg_rollback(XID *xid, int rmid, long flags)
{
    struct call call;
    int code = check(&call, xid, rmid, flags, flags == TMNOFLAGS);
    if (code != XA_OK)
        return code;
    if (call.is_own)
        return XAER_PROTO;
    struct link *link = unshelve(rmid, call.gid);
    if (link)
        return abandon(&call, link, link->has_escaped ? XA_HEURHAZ : XA_OK);
    code = finish_prepared(&call, "ROLLBACK PREPARED");
    return code == XA_RETRY ? XAER_RMFAIL : code;
}

static bool start_scan(struct database *database)
{
    PQclear(database->scan);
    database->scan = NULL;
    database->scan_row = 0;
    struct link *link = borrow(database);
    if (!link)
        return false;
    PGresult *result = PQexec(link->connection, "SELECT gid FROM pg_catalog.pg_prepared_xacts "
                                                "WHERE database = pg_catalog.current_database()");
    if (PQresultStatus(result) == PGRES_TUPLES_OK) {
        database->scan = result;
    } else {
        fail(0, PQerrorMessage(link->connection));
        PQclear(result);
    }
    release(database, link);
    return database->scan;
}

static int pg_recover(XID *xids, long count, int rmid, long flags)
{
    struct database *database = find_database(rmid);
    if (!database)
        return XAER_PROTO;
    if (flags & ~(TMSTARTRSCAN | TMENDRSCAN) || count < 0 || (count > 0 && !xids))
        return XAER_INVAL;
    if (flags & TMSTARTRSCAN && !start_scan(database))
        return XAER_RMFAIL;
    if (!database->scan)
        return XAER_INVAL;
    int found = 0;
    while (found < count && database->scan_row < PQntuples(database->scan))
        found += gid_to_xid(PQgetvalue(database->scan, database->scan_row++, 0), &xids[found]);
    if (flags & TMENDRSCAN) {
        PQclear(database->scan);
        database->scan = NULL;
    }
    return found;
}

/* PostgreSQL never finishes a branch on its own, so it has none to forget. */
static int pg_forget(XID *xid, int rmid, long flags)
{
    struct call call;
    int code = check(&call, xid, rmid, flags, flags == TMNOFLAGS);
    return code == XA_OK ? XAER_NOTA : code;
}

static int pg_complete(int *handle, int *result, int rmid, long flags)
{
    (void)handle, (void)result, (void)rmid, (void)flags;
    return XAER_PROTO;
}

struct xa_switch_t atmiq_pg_switch = {
    .name = "atmiq PostgreSQL",
    .flags = TMNOMIGRATE,
    .xa_open_entry = pg_open,
    .xa_close_entry = pg_close,
    .xa_start_entry = pg_start,
    .xa_end_entry = pg_end,
    .xa_rollback_entry = pg_rollback,
    .xa_prepare_entry = pg_prepare,
    .xa_commit_entry = pg_commit,
    .xa_recover_entry = pg_recover,
    .xa_forget_entry = pg_forget,
    .xa_complete_entry = pg_complete,
};
