#include <stdio.h>

#define Berror (*ndrx_Bget_Ferror_addr())
