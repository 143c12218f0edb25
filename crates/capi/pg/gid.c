#include "gid.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

static char *encode(char *out, const char *bytes, long length)
{
    *out++ = '_';
    for (long start = 0; start < length; start += 3) {
        unsigned long group = 0;
        for (long i = start; i < start + 3; i++)
            group = group << 8 | (i < length ? (unsigned char)bytes[i] : 0);
        for (int i = 0; i < 4; i++)
            *out++ = i <= length - start ? digits[group >> (18 - 6 * i) & 63] : '=';
    }
    *out = '\0';
    return out;
}

/* Reads one part, of at most 64 bytes, and gives what follows it. */
static const char *decode(const char *text, char *bytes, long *length)
{
    unsigned long group = 0;
    int bits = 0;
    text += *text == '_';
    for (const char *digit; *text && (digit = strchr(digits, *text)); text++) {
        group = group << 6 | (unsigned long)(digit - digits);
        if ((bits += 6) >= 8 && *length < MAXGTRIDSIZE)
            bytes[(*length)++] = (char)(group >> (bits -= 8));
    }
    return text + strspn(text, "=");
}

bool gid_from_xid(const XID *xid, char gid[GID_SIZE])
{
    if (!xid || xid->formatID == -1 || xid->gtrid_length < 1 || xid->gtrid_length > MAXGTRIDSIZE ||
        xid->bqual_length < 0 || xid->bqual_length > MAXBQUALSIZE)
        return false;
    char *end = encode(gid + sprintf(gid, "%ld", xid->formatID), xid->data, xid->gtrid_length);
    encode(end, xid->data + xid->gtrid_length, xid->bqual_length);
    return true;
}

bool gid_to_xid(const char *gid, XID *xid)
{
    char *parts, again[GID_SIZE];
    *xid = (XID){.formatID = strtol(gid, &parts, 10)};
    const char *bqual = decode(parts, xid->data, &xid->gtrid_length);
    decode(bqual, xid->data + xid->gtrid_length, &xid->bqual_length);
    return gid_from_xid(xid, again) && strcmp(again, gid) == 0;
}
