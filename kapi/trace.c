// SPDX-License-Identifier: GPL-2.0
/* Only C can define a tracepoint. */

#define CREATE_TRACE_POINTS
#include "trace.h"
