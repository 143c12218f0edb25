#include "fml1632.h"

#undef FMLTYPE
#define FMLTYPE "FML"

#ifdef ATMIQ_TUXEDO
/* An id from a header of Tuxedo's mkfldhdr, type * 8192 + number, would name a short field here.
 * The calls refuse it once it is negative. */
static __inline__ FLDID atmiq_fml_id(FLDID id)
{
    return id >= 0x2000 && id <= 0xffff ? -id : id;
}

#undef Fadd
#define Fadd(buffer, id, value, len) Fadd32(buffer, atmiq_fml_id(id), value, len)
#undef Fchg
#define Fchg(buffer, id, occ, value, len) Fchg32(buffer, atmiq_fml_id(id), occ, value, len)
#undef Fget
#define Fget(buffer, id, occ, value, len) Fget32(buffer, atmiq_fml_id(id), occ, value, len)
#undef Ffind
#define Ffind(buffer, id, occ, len) Ffind32(buffer, atmiq_fml_id(id), occ, len)
#undef Fgetalloc
#define Fgetalloc(buffer, id, occ, extra) Fgetalloc32(buffer, atmiq_fml_id(id), occ, extra)
#undef Fgetlast
#define Fgetlast(buffer, id, occ, value, len) Fgetlast32(buffer, atmiq_fml_id(id), occ, value, len)
#undef CFadd
#define CFadd(buffer, id, value, len, type) CFadd32(buffer, atmiq_fml_id(id), value, len, type)
#undef CFchg
#define CFchg(buffer, id, occ, value, len, type) CFchg32(buffer, atmiq_fml_id(id), occ, value, len, type)
#undef CFget
#define CFget(buffer, id, occ, value, len, type) CFget32(buffer, atmiq_fml_id(id), occ, value, len, type)
#undef CFfind
#define CFfind(buffer, id, occ, len, type) CFfind32(buffer, atmiq_fml_id(id), occ, len, type)
#undef Fadds
#define Fadds(buffer, id, value) Fadds32(buffer, atmiq_fml_id(id), value)
#undef Fchgs
#define Fchgs(buffer, id, occ, value) Fchgs32(buffer, atmiq_fml_id(id), occ, value)
#undef Fgets
#define Fgets(buffer, id, occ, value) Fgets32(buffer, atmiq_fml_id(id), occ, value)
#undef Ffinds
#define Ffinds(buffer, id, occ) Ffinds32(buffer, atmiq_fml_id(id), occ)
#undef Fdel
#define Fdel(buffer, id, occ) Fdel32(buffer, atmiq_fml_id(id), occ)
#undef Fdelall
#define Fdelall(buffer, id) Fdelall32(buffer, atmiq_fml_id(id))
#undef Fpres
#define Fpres(buffer, id, occ) Fpres32(buffer, atmiq_fml_id(id), occ)
#undef Foccur
#define Foccur(buffer, id) Foccur32(buffer, atmiq_fml_id(id))
#undef Flen
#define Flen(buffer, id, occ) Flen32(buffer, atmiq_fml_id(id), occ)
#undef Ffindocc
#define Ffindocc(buffer, id, value, len) Ffindocc32(buffer, atmiq_fml_id(id), value, len)
#undef Fldtype
#define Fldtype(id) Fldtype32(atmiq_fml_id(id))
#undef Fldno
#define Fldno(id) Fldno32(atmiq_fml_id(id))
#undef Ftype
#define Ftype(id) Ftype32(atmiq_fml_id(id))
#undef Fname
#define Fname(id) Fname32(atmiq_fml_id(id))
#endif
