#include "xa.h"
