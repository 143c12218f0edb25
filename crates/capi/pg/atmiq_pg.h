/* atmiq: PostgreSQL as an XA resource manager. Link with `pkg-config --libs atmiq-pg`. */

#ifndef ATMIQ_PG_H
#define ATMIQ_PG_H

#ifdef __cplusplus
extern "C" {
#endif

struct pg_conn; /* libpq's PGconn */
struct xa_switch_t;

/* Its open string is a libpq connection string. */
extern struct xa_switch_t atmiq_pg_switch;

/* Gives the connection of this thread's branch, or outside a branch one in autocommit mode.
 * Ask again in each transaction. Do not close it, and send it no BEGIN, COMMIT or ROLLBACK.
 *
 * `name` may be NULL if the thread has one database open. Otherwise it is the dbname or the
 * application_name of one of them. Gives NULL if there is no such connection. */
struct pg_conn *atmiq_pg_connection(const char *name);

/* The cause of this thread's last failure in this library, in words. */
const char *atmiq_pg_switch_error(void);

#ifdef __cplusplus
}
#endif

#endif
