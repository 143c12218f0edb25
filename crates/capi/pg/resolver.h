/* What lets the daemon's resolver end the branches of other processes and other roles. */
#include <libpq-fe.h>
#include <stdbool.h>

#include "xa.h"

/* Writes a statement of under 160 bytes that shows a branch's transaction in pg_stat_activity,
 * or nothing if atmiq is not its coordinator. */
void append_label(PGconn *connection, const XID *xid, char *sql);

/* Takes the role that prepared `gid`. Says whether it could. */
bool become_owner(PGconn *connection, const char *gid);
