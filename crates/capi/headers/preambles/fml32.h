#include "ubf.h"

typedef UBFH FBFR32;
typedef BFLDID FLDID32;
typedef BFLDLEN FLDLEN32;
typedef BFLDOCC FLDOCC32;

#define Fbfr32 ubfh_t
#define FMLTYPE32 "FML32"

#define BADFLDID BBADFLDID
#define FIRSTFLDID BFIRSTFLDID

/* Field types. */
#define FLD_SHORT BFLD_SHORT
#define FLD_LONG BFLD_LONG
#define FLD_CHAR BFLD_CHAR
#define FLD_FLOAT BFLD_FLOAT
#define FLD_DOUBLE BFLD_DOUBLE
#define FLD_STRING BFLD_STRING
#define FLD_CARRAY BFLD_CARRAY
#define FLD_PTR BFLD_PTR
#define FLD_UBF BFLD_UBF
#define FLD_VIEW BFLD_VIEW
#define FLD_FML32 BFLD_UBF
#define FLD_VIEW32 BFLD_VIEW
#define FLD_MBSTRING BFLD_MBSTRING

/* Errors. */
#define Ferror32 Berror
#define FMINVAL BMINVAL
#define FALIGNERR BALIGNERR
#define FNOTFLD BNOTFLD
#define FNOSPACE BNOSPACE
#define FNOTPRES BNOTPRES
#define FBADFLD BBADFLD
#define FTYPERR BTYPERR
#define FEUNIX BEUNIX
#define FBADNAME BBADNAME
#define FMALLOC BMALLOC
#define FSYNTAX BSYNTAX
#define FFTOPEN BFTOPEN
#define FFTSYNTAX BFTSYNTAX
#define FEINVAL BEINVAL
#define FBADTBL BBADTBL
#define FBADVIEW BBADVIEW
#define FVFSYNTAX BVFSYNTAX
#define FVFOPEN BVFOPEN
#define FBADACM BBADACM
#define FNOCNAME BNOCNAME
#define FEBADOP BEBADOP
#define FMAXVAL BMAXVAL

/* Calls. */
#define Falloc32 Balloc
#define Frealloc32 Brealloc
#define Ffree32 Bfree
#define Fneeded32 Bneeded
#define Fsizeof32 Bsizeof
#define Fused32 Bused
#define Funused32 Bunused
#define Fielded32 Bisubf
#define Fadd32 ndrx_Fadd
#define Fchg32 ndrx_Fchg
#define Fget32 Bget
#define Ffind32 Bfind
#define Fgetalloc32 Bgetalloc
#define Fgetlast32 Bgetlast
#define CFadd32 CBadd
#define CFchg32 CBchg
#define CFget32 CBget
#define CFfind32 CBfind
#define Fadds32 Badds
#define Fchgs32 Bchgs
#define Fgets32 Bgets
#define Ffinds32 Bfinds
#define Fdel32 Bdel
#define Fdelall32 Bdelall
#define Fpres32 Bpres
#define Foccur32 Boccur
#define Fnum32 Bnum
#define Flen32 Blen
#define Fnext32 Bnext
#define Fcpy32 Bcpy
#define Fconcat32 Bconcat
#define Fupdate32 Bupdate
#define Fldid32 Bfldid
#define Fname32 Bfname
#define Fldtype32 Bfldtype
#define Fldno32 Bfldno
#define Fmkfldid32 Bmkfldid
#define Fboolev32 Bboolev
#define Ftreefree32 Btreefree
#define Fstrerror32 Bstrerror
#define F_error32 B_error

/* The calls that differ between the two products. */
#ifdef ATMIQ_TUXEDO
#define Finit32 atmiq_tuxedo_Finit
#define Ffindocc32 atmiq_tuxedo_Ffindocc
#define Fcmp32 atmiq_tuxedo_Fcmp
#define Fdelete32 atmiq_tuxedo_Fdelete
#define Fproj32 atmiq_tuxedo_Fproj
#define Fprojcpy32 atmiq_tuxedo_Fprojcpy
#define Fprint32 atmiq_tuxedo_Fprint
#define Ffprint32 atmiq_tuxedo_Ffprint
#define Fextread32 atmiq_tuxedo_Fextread
#define Fboolco32 atmiq_tuxedo_Fboolco
#define Ftype32 atmiq_tuxedo_Ftype
#else
#define Finit32 Binit
#define Ffindocc32 Bfindocc
#define Fcmp32 Bcmp
#define Fdelete32 Bdelete
#define Fproj32 Bproj
#define Fprojcpy32 Bprojcpy
#define Fprint32 Bprint
#define Ffprint32 Bfprint
#define Fextread32 Bextread
#define Fboolco32 Bboolco
#define Ftype32 Btype
#endif
