#include <stddef.h>

#include "ubf.h"
#include "userlog.h"
#include "xa.h"

#define tperrno (*_exget_tperrno_addr())
#define tpurcode (*_exget_tpurcode_addr())
#define TPINITNEED(datalen) sizeof(TPINIT)
#define tpadvertise(name, function) tpadvertise_full(name, function, #function)

#ifdef __cplusplus
extern "C" {
#endif

/* Replies, frees `data` and the request, and leaves the service without returning to it.
 * `rval` is TPSUCCESS, TPFAIL or TPEXIT; `rcode` becomes the caller's tpurcode. */
void tpreturn(int rval, long rcode, char *data, long len, long flags);

/* As tpreturn, but `svc` takes over the request and the transaction. */
void tpforward(const char *svc, char *data, long len, long flags);

/* The application's. tpsvrinit advertises its services, and gives 0 for the server to start. */
int tpsvrinit(int argc, char **argv);
void tpsvrdone(void);

/* Also the application's. A server that lacks one of the above has these called in its place. */
int tpsvrthrinit(int argc, char **argv);
void tpsvrthrdone(void);

/* ndrx_main_integra, with the application's hooks. */
int ndrx_main(int argc, char **argv);

extern int _tmbuilt_with_thread_option;
extern struct xa_switch_t tmnull_switch;

#ifdef __cplusplus
}
#endif
