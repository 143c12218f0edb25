/* Formats as printf does, and appends an entry to $NDRX_ULOG/ULOG.YYYYMMDD, or else to
 * $ULOGPFX.MMDDYY if that is set. Gives 0 or -1. */
#ifdef __cplusplus
extern "C"
#endif
int userlog(const char *format, ...)
#ifdef __GNUC__
    __attribute__((format(printf, 1, 2)))
#endif
    ;
