#include <stddef.h>
#include <stdint.h>

/* atmiq as an XA resource manager. The type comes from whichever <xa.h> the program uses.
 * The open string is empty, for the daemon at ATMIQ_ADDR, or "addr=ADDRESS". */
struct xa_switch_t;
#ifdef __cplusplus
extern "C" struct xa_switch_t atmiq_xa_switch;
#else
extern struct xa_switch_t atmiq_xa_switch;
#endif
