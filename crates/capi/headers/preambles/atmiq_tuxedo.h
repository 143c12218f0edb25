#include "atmi.h"
#include "fml32.h"
#include "tx.h"

#undef TMQNAMELEN
#define TMQNAMELEN 127

#undef TPINITNEED
#define TPINITNEED(datalen) (sizeof(TPINIT) + (size_t)(datalen))

/* Tells ndrx_main, which is compiled apart, whose server options to read. */
#ifdef __GNUC__
extern int atmiq_tuxedo_sources;
__attribute__((weak, visibility("default"))) int atmiq_tuxedo_sources;
#endif

typedef struct atmiq_tuxedo_qctl atmiq_tuxedo_qctl_t;
typedef struct atmiq_tuxedo_evctl atmiq_tuxedo_evctl_t;
typedef long atmiq_tuxedo_context_t;

#define tpqctl_t atmiq_tuxedo_qctl
#define TPQCTL atmiq_tuxedo_qctl_t
#define tpevctl_t atmiq_tuxedo_evctl
#define TPEVCTL atmiq_tuxedo_evctl_t
#define TPCONTEXT_T atmiq_tuxedo_context_t

#define tpenqueue atmiq_tuxedo_tpenqueue
#define tpdequeue atmiq_tuxedo_tpdequeue
#define tpbegin atmiq_tuxedo_tpbegin
#define tpcommit atmiq_tuxedo_tpcommit
#define tpabort atmiq_tuxedo_tpabort
#define tpcancel atmiq_tuxedo_tpcancel
#define tpadvertise_full atmiq_tuxedo_tpadvertise_full
#define _tmstartserver atmiq_tuxedo_tmstartserver
#define tppost atmiq_tuxedo_tppost
#define tpsubscribe atmiq_tuxedo_tpsubscribe
#define tptypes atmiq_tuxedo_tptypes
#define tpsblktime atmiq_tuxedo_tpsblktime
#define tpgblktime atmiq_tuxedo_tpgblktime
#define tpinit atmiq_tuxedo_tpinit
#define tpterm atmiq_tuxedo_tpterm
#define tpgetctxt atmiq_tuxedo_tpgetctxt
#define tpsetctxt atmiq_tuxedo_tpsetctxt

/* Tuxedo lacks these two. They would misread its TPQCTL, so a use of them does not link. */
#define tpenqueueex atmiq_tuxedo_has_no_tpenqueueex
#define tpdequeueex atmiq_tuxedo_has_no_tpdequeueex
