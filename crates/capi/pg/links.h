/* The connections behind the switch. PostgreSQL ties a transaction to its connection until it
 * is prepared, so each branch has one, and a thread that suspends a branch gets another. */
#include <libpq-fe.h>

#include "gid.h"

enum link_state { FREE, ACTIVE, SUSPENDED, IDLE };

struct link {
    PGconn *connection;
    enum link_state state;
    char gid[GID_SIZE];
    /* The XA_RB code of a branch that can only roll back, or 0. */
    int doom;
    /* Whether the application ended the transaction itself, and so may have committed it. */
    bool has_escaped;
    /* Known once the branch has been checked for its first phase. */
    bool is_read_only;
    /* Whether we have set lock_timeout for the session, and the opposite for the branch. */
    bool is_limited, branch_differs;
    int rmid;
    struct link *next;
};

/* One rmid that one thread has opened. */
struct database {
    int rmid;
    char *conninfo;
    /* The thread's own link: FREE or ACTIVE. It may be NULL. */
    struct link *link;
    bool limits_lock_waits;
    /* Whether this is the daemon's resolver, so that no application shares its session. */
    bool is_resolver;
    /* An open recovery scan. */
    PGresult *scan;
    int scan_row;
    struct database *next;
};

/* Keeps the text for atmiq_pg_switch_error, and gives `code`. */
int fail(int code, const char *message);

struct database *find_database(int rmid);
struct database *add_database(int rmid, const char *conninfo);
void remove_database(struct database *database);

/* The thread's own link, connected anew if need be. NULL if that fails. */
struct link *own_link(struct database *database);

/* A link for a statement that cannot run inside a branch. Give it to `release` afterwards. */
struct link *borrow(struct database *database);

/* Leaves a branch's link where any thread can find it. */
void shelve(struct link *link);

/* Takes a branch's link off the shelf. NULL if it is not there. */
struct link *unshelve(int rmid, const char *gid);

/* Takes back a link whose branch is over. */
void release(struct database *database, struct link *link);
