#include <stdint.h>
#include <time.h>

#include "awetdef.h"

#define AW_NO_ERROR ((BrokerError)0)
#define AW_SHARED_ORDER_NONE "None"
#define AW_SHARED_ORDER_BY_PUBLISHER "Publisher"
