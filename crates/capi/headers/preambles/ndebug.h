#include "ndrstandard.h"
#include "ubf.h"
#include "userlog.h"

#ifdef __cplusplus
extern "C" {
#endif

/* tplog, formatting as printf does. It leaves errno alone. */
void atmiq_logf(int level, const char *format, ...);

/* Logs `title` as tplog does, and under it the buffer as Bprint shows it. */
void tplogprintubf(int level, const char *title, const UBFH *buffer);

#ifdef __cplusplus
}
#endif

/* Enduro/X has three logs, and here they are one. Each takes (level, format, ...). */
#define TP_LOG atmiq_logf
#define NDRX_LOG atmiq_logf
#define UBF_LOG atmiq_logf

/* Each takes (level, comment, data, len). */
#define TP_DUMP tplogdump
#define NDRX_DUMP tplogdump
#define UBF_DUMP tplogdump
