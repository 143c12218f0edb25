#![allow(dead_code, reason = "C programs use them")]

use std::ffi::c_int;

/// Values of Berror.
pub const BMINVAL: c_int = 0;
pub const BALIGNERR: c_int = 2;
pub const BNOTFLD: c_int = 3;
pub const BNOSPACE: c_int = 4;
pub const BNOTPRES: c_int = 5;
pub const BBADFLD: c_int = 6;
pub const BTYPERR: c_int = 7;
pub const BEUNIX: c_int = 8;
pub const BBADNAME: c_int = 9;
pub const BMALLOC: c_int = 10;
pub const BSYNTAX: c_int = 11;
pub const BFTOPEN: c_int = 12;
pub const BFTSYNTAX: c_int = 13;
pub const BEINVAL: c_int = 14;
pub const BBADTBL: c_int = 16;
pub const BBADVIEW: c_int = 17;
pub const BVFSYNTAX: c_int = 18;
pub const BVFOPEN: c_int = 19;
pub const BBADACM: c_int = 20;
pub const BNOCNAME: c_int = 21;
pub const BEBADOP: c_int = 22;
pub const BMAXVAL: c_int = 22;

/// Field types. BFLD_INT only names a C type for the calls that convert. No buffer holds a VIEW.
pub const BFLD_SHORT: c_int = 0;
pub const BFLD_LONG: c_int = 1;
pub const BFLD_CHAR: c_int = 2;
pub const BFLD_FLOAT: c_int = 3;
pub const BFLD_DOUBLE: c_int = 4;
pub const BFLD_STRING: c_int = 5;
pub const BFLD_CARRAY: c_int = 6;
pub const BFLD_INT: c_int = 7;
pub const BFLD_PTR: c_int = 9;
pub const BFLD_UBF: c_int = 10;
pub const BFLD_VIEW: c_int = 11;
pub const BFLD_MBSTRING: c_int = 12;

/// No field: it ends a list, and starts a walk with Bnext.
pub const BBADFLDID: c_int = 0;
pub const BFIRSTFLDID: c_int = 0;

/// A buffer of fields, from tpalloc("UBF", ...), Balloc or Binit.
pub struct ubfh_t {}
pub type UBFH = ubfh_t;

/// A field's type times 2 to the 25th, plus its number.
pub type BFLDID = c_int;
pub type BFLDID32 = c_int;
pub type BFLDLEN = c_int;
/// Which of a field's values, from 0.
pub type BFLDOCC = c_int;
