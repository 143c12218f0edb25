#include "links.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "atmiq_pg.h"

#define LOCK_WAIT "'2s'"

static __thread char last_error[1024];
static __thread struct database *opened;
static pthread_key_t exit_key;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Links of suspended and idle branches. */
static struct link *shelf;
/* Every connection of the process, for a forked child to let go of. */
static struct known {
    PGconn *connection;
    struct known *next;
} *known;

int fail(int code, const char *message)
{
    snprintf(last_error, sizeof last_error, "%s", message);
    return code;
}

const char *atmiq_pg_switch_error(void)
{
    return last_error;
}

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
    pthread_mutex_unlock(&lock);
}

/* PQfinish would end the parent's sessions, and an open socket would outlive the parent's death. */
static void start_afresh(void)
{
    for (; known; known = known->next)
        close(PQsocket(known->connection));
    shelf = NULL;
    for (struct database *database = opened; database; database = database->next)
        database->link = NULL;
    drop_lock();
}

static void close_all(void *value)
{
    /* Waits one round, so that the coordinator's own destructor can still end its branch. */
    static __thread bool has_waited;
    if (!has_waited) {
        has_waited = true;
        pthread_setspecific(exit_key, value);
        return;
    }
    while (opened)
        remove_database(opened);
}

__attribute__((constructor)) static void set_up(void)
{
    pthread_key_create(&exit_key, close_all);
    pthread_atfork(take_lock, drop_lock, start_afresh);
}

static struct link *new_link(const struct database *database)
{
    struct link *link = calloc(1, sizeof *link);
    struct known *entry = calloc(1, sizeof *entry);
    if (!link || !entry) {
        free(link);
        free(entry);
        return NULL;
    }
    link->rmid = database->rmid;
    entry->connection = link->connection = PQconnectdb(database->conninfo);
    take_lock();
    entry->next = known;
    known = entry;
    drop_lock();
    return link;
}

static void free_link(struct link *link)
{
    take_lock();
    struct known **entry = &known;
    while ((*entry)->connection != link->connection)
        entry = &(*entry)->next;
    struct known *found = *entry;
    *entry = found->next;
    drop_lock();
    PQfinish(link->connection);
    free(found);
    free(link);
}

struct database *find_database(int rmid)
{
    struct database *database = opened;
    while (database && database->rmid != rmid)
        database = database->next;
    return database;
}

struct database *add_database(int rmid, const char *conninfo)
{
    struct database *database = calloc(1, sizeof *database);
    if (!database || !(database->conninfo = strdup(conninfo))) {
        free(database);
        return NULL;
    }
    database->rmid = rmid;
    database->next = opened;
    pthread_setspecific(exit_key, database);
    return opened = database;
}

void remove_database(struct database *database)
{
    struct database **entry = &opened;
    while (*entry != database)
        entry = &(*entry)->next;
    *entry = database->next;
    if (database->link)
        free_link(database->link);
    PQclear(database->scan);
    free(database->conninfo);
    free(database);
}

/* The application's pointer stays good. */
static void reconnect(struct link *link)
{
    PQreset(link->connection);
    link->is_limited = false;
}

struct link *own_link(struct database *database)
{
    struct link *link = database->link;
    if (!link)
        link = database->link = new_link(database);
    else if (link->state == FREE && PQstatus(link->connection) != CONNECTION_OK)
        reconnect(link);
    if (link && (link->state == ACTIVE || PQstatus(link->connection) == CONNECTION_OK))
        return link;
    fail(0, link ? PQerrorMessage(link->connection) : "out of memory");
    return NULL;
}

struct link *borrow(struct database *database)
{
    struct link *working = database->link;
    bool is_busy = working && (working->state == ACTIVE ||
                               (PQstatus(working->connection) == CONNECTION_OK &&
                                PQtransactionStatus(working->connection) != PQTRANS_IDLE));
    if (is_busy)
        database->link = NULL;
    bool is_connected = own_link(database);
    struct link *link = database->link;
    database->link = is_busy ? working : NULL;
    if (link && !is_connected)
        release(database, link);
    return is_connected ? link : NULL;
}

void shelve(struct link *link)
{
    take_lock();
    link->next = shelf;
    shelf = link;
    drop_lock();
}

struct link *unshelve(int rmid, const char *gid)
{
    take_lock();
    struct link **entry = &shelf;
    while (*entry && ((*entry)->rmid != rmid || strcmp((*entry)->gid, gid) != 0))
        entry = &(*entry)->next;
    struct link *found = *entry;
    if (found)
        *entry = found->next;
    drop_lock();
    return found;
}

void release(struct database *database, struct link *link)
{
    link->state = FREE;
    link->doom = 0;
    link->has_escaped = link->branch_differs = false;
    if (database->link)
        free_link(link);
    else
        database->link = link;
}

static bool is_called(const struct database *database, const char *name)
{
    bool matches = false;
    PQconninfoOption *options = PQconninfoParse(database->conninfo, NULL);
    for (PQconninfoOption *option = options; option && option->keyword; option++) {
        if (!strcmp(option->keyword, "dbname") || !strcmp(option->keyword, "application_name"))
            matches |= option->val && strcmp(option->val, name) == 0;
    }
    PQconninfoFree(options);
    return matches;
}

void atmiq_pg_switch_limit_lock_waits(int is_limited, int rmid)
{
    struct database *database = find_database(rmid);
    if (database)
        database->limits_lock_waits = is_limited;
}

/* Only when the connection is asked for, so that a service with no statement pays nothing. */
static void apply_lock_limit(struct link *link, bool is_wanted)
{
    bool in_branch = link->state == ACTIVE;
    bool *is_applied = in_branch ? &link->branch_differs : &link->is_limited;
    bool is_in_force = link->is_limited != link->branch_differs;
    if (is_wanted == is_in_force ||
        PQtransactionStatus(link->connection) != (in_branch ? PQTRANS_INTRANS : PQTRANS_IDLE))
        return;
    char sql[64];
    snprintf(sql, sizeof sql, "SET %s lock_timeout = %s", in_branch ? "LOCAL" : "SESSION",
             is_wanted ? LOCK_WAIT : "DEFAULT");
    PQclear(PQexec(link->connection, sql));
    *is_applied = !*is_applied;
}

PGconn *atmiq_pg_connection(const char *name)
{
    struct database *found = NULL;
    for (struct database *database = opened; database; database = database->next) {
        if (name && !is_called(database, name))
            continue;
        if (found)
            return fail(0, "several databases are open; name one"), NULL;
        found = database;
    }
    if (!found)
        return fail(0, "this thread has no such database open"), NULL;
    struct link *link = own_link(found);
    if (link)
        apply_lock_limit(link, found->limits_lock_waits);
    return link ? link->connection : NULL;
}
