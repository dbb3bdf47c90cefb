// SPDX-License-Identifier: GPL-2.0
/* Only C can define a tracepoint, and the kernel crate can call only those of the kernel itself. */

#include "shim.h"

#define CREATE_TRACE_POINTS
#include "trace.h"

void kapi_trace_link(const struct sockaddr *local, const struct sockaddr *remote, u8 tos,
		     const char *state, const char *reason)
{
	trace_rds_ib_rs_link(local, remote, tos, state, reason);
}

void kapi_trace_cm_event(const struct rdma_cm_id *id, const struct rdma_cm_event *event)
{
	trace_rds_ib_rs_cm_event(id, event);
}

void kapi_trace_teardown(const char *step, const void *object)
{
	trace_rds_ib_rs_teardown(step, object);
}

void kapi_trace_drop(const struct sockaddr *source, const struct sockaddr *dest, size_t len,
		     const char *reason)
{
	trace_rds_ib_rs_drop(source, dest, len, reason);
}
