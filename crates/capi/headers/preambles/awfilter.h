#include "aweb.h"
