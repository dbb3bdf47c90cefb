/* SPDX-License-Identifier: GPL-2.0 */
/* The module's tracepoints. An address is a sockaddr_in or a sockaddr_in6. */

#undef TRACE_SYSTEM
#define TRACE_SYSTEM rds_ib_rs

#if !defined(KAPI_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define KAPI_TRACE_H

#include <linux/in6.h>
#include <linux/tracepoint.h>
#include <rdma/rdma_cm.h>

TRACE_EVENT(rds_ib_rs_link,
	    TP_PROTO(const struct sockaddr *local, const struct sockaddr *remote, u8 tos,
		     const char *state, const char *reason),
	    TP_ARGS(local, remote, tos, state, reason),
	    TP_STRUCT__entry(__array(u8, local, sizeof(struct sockaddr_in6))
			     __array(u8, remote, sizeof(struct sockaddr_in6))
			     __field(u8, tos)
			     __string(state, state)
			     __string(reason, reason)),
	    TP_fast_assign(memcpy(__entry->local, local, sizeof(__entry->local));
			   memcpy(__entry->remote, remote, sizeof(__entry->remote));
			   __entry->tos = tos;
			   __assign_str(state);
			   __assign_str(reason);),
	    TP_printk("local=%pISc remote=%pISc tos=%u state=%s reason=%s", __entry->local,
		      __entry->remote, __entry->tos, __get_str(state), __get_str(reason))
);

TRACE_EVENT(rds_ib_rs_cm_event,
	    TP_PROTO(const struct rdma_cm_id *id, const struct rdma_cm_event *event),
	    TP_ARGS(id, event),
	    TP_STRUCT__entry(__field(const void *, id)
			     __array(u8, local, sizeof(struct sockaddr_in6))
			     __array(u8, remote, sizeof(struct sockaddr_in6))
			     __field(int, status)
			     __string(event, rdma_event_msg(event->event))),
	    TP_fast_assign(__entry->id = id;
			   memcpy(__entry->local, &id->route.addr.src_addr, sizeof(__entry->local));
			   memcpy(__entry->remote, &id->route.addr.dst_addr,
				  sizeof(__entry->remote));
			   __entry->status = event->status;
			   __assign_str(event);),
	    TP_printk("id=%p local=%pISc remote=%pISc status=%d event=%s", __entry->id,
		      __entry->local, __entry->remote, __entry->status, __get_str(event))
);

TRACE_EVENT(rds_ib_rs_teardown,
	    TP_PROTO(const char *step, const void *object),
	    TP_ARGS(step, object),
	    TP_STRUCT__entry(__field(const void *, object)
			     __string(step, step)),
	    TP_fast_assign(__entry->object = object;
			   __assign_str(step);),
	    TP_printk("step=%s object=%p", __get_str(step), __entry->object)
);

TRACE_EVENT(rds_ib_rs_drop,
	    TP_PROTO(const struct sockaddr *source, const struct sockaddr *dest, size_t len,
		     const char *reason),
	    TP_ARGS(source, dest, len, reason),
	    TP_STRUCT__entry(__array(u8, source, sizeof(struct sockaddr_in6))
			     __array(u8, dest, sizeof(struct sockaddr_in6))
			     __field(size_t, len)
			     __string(reason, reason)),
	    TP_fast_assign(memcpy(__entry->source, source, sizeof(__entry->source));
			   memcpy(__entry->dest, dest, sizeof(__entry->dest));
			   __entry->len = len;
			   __assign_str(reason);),
	    TP_printk("source=%pISpc dest=%pISpc len=%zu reason=%s", __entry->source,
		      __entry->dest, __entry->len, __get_str(reason))
);

#endif /* KAPI_TRACE_H */

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH kapi
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>
