/* PostgreSQL's name for a prepared branch, in the form that its JDBC driver uses:
 * the format id, then gtrid and bqual in base64, joined by underscores. */
#include <stdbool.h>
#include <xa.h>

enum { GID_SIZE = 200 };

/* Fails if the XID is null or malformed. The result needs no escaping in an SQL literal. */
bool gid_from_xid(const XID *xid, char gid[GID_SIZE]);

/* Fails if `gid_from_xid` could not have written it. */
bool gid_to_xid(const char *gid, XID *xid);
