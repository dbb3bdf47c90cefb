// SPDX-License-Identifier: GPL-2.0
/* Mishaps that a test asks for by name, and the asynchronous events that tell of them. */

#include "model.h"

#include <linux/irq_work.h>
#include <linux/moduleparam.h>

struct delivery {
	struct irq_work work;
	struct ib_event event;
	void (*handler)(struct ib_event *event, void *context);
	void *context;
};

static void deliver(struct irq_work *work)
{
	struct delivery *delivery = container_of(work, struct delivery, work);

	delivery->handler(&delivery->event, delivery->context);
}

/* mlx5_ib_cq_event() of hw/mlx5/cq.c runs in the hard interrupt of the event queue. */
static void tell_owner(struct ib_event event, void (*handler)(struct ib_event *, void *),
		       void *context)
{
	struct delivery delivery = { IRQ_WORK_INIT_HARD(deliver), event, handler, context };

	if (!handler)
		return;
	irq_work_queue(&delivery.work);
	irq_work_sync(&delivery.work);
}

static void tell_clients(struct adapter *adapter, enum ib_event_type type)
{
	struct ib_event event = { .device = adapter->device, .element.port_num = 1, .event = type };

	/* A removal waits for the core's work only if that is queued before the removal begins. */
	if (!ib_device_try_get(adapter->device))
		return;
	ib_dispatch_event(&event);
	ib_device_put(adapter->device);
}

/* Each connected QP fails, as in qedr_affiliated_event() of hw/qedr/main.c. */
static bool qp_fatal(struct adapter *adapter)
{
	struct ib_event event = { .device = adapter->device, .event = IB_EVENT_QP_FATAL };
	struct model_qp *model;
	bool happened = false;
	unsigned long index;

	xa_for_each(&adapter->qps, index, model) {
		if (!model->is_connected)
			continue;
		event.element.qp = model->qp;
		qp_break(model);
		tell_owner(event, model->qp->event_handler, model->qp->qp_context);
		happened = true;
	}
	return happened;
}

/*
 * One CQ that is in use fails. As with rvt_cq_enter() of sw/rdmavt/cq.c, it gives no completion
 * again, not even a flush, and its QPs fail without an event of their own.
 */
static bool cq_error(struct adapter *adapter)
{
	struct ib_event event = { .device = adapter->device, .event = IB_EVENT_CQ_ERR };
	struct model_cq *model;
	struct model_qp *user;
	unsigned long index, qp_index;

	xa_for_each(&adapter->cqs, index, model) {
		if (model->is_in_error || !atomic_read(&model->cq->usecnt))
			continue;
		WRITE_ONCE(model->is_in_error, true);
		event.element.cq = model->cq;
		tell_owner(event, model->cq->event_handler, model->cq->cq_context);
		xa_for_each(&adapter->qps, qp_index, user)
			if (user->qp->send_cq == model->cq || user->qp->recv_cq == model->cq)
				qp_break(user);
		return true;
	}
	return false;
}

/* handle_port_change() of hw/mlx5/main.c tells the clients, and leaves the QPs alone. */
static bool set_port(struct adapter *adapter, bool is_down)
{
	WRITE_ONCE(adapter->port_is_down, is_down);
	tell_clients(adapter, is_down ? IB_EVENT_PORT_ERR : IB_EVENT_PORT_ACTIVE);
	return true;
}

static bool port_down(struct adapter *adapter)
{
	return set_port(adapter, true);
}

static bool port_up(struct adapter *adapter)
{
	return set_port(adapter, false);
}

/*
 * mlx5_ib_handle_sys_error_event() of hw/mlx5/main.c has all that was posted flushed, and tells the
 * clients, which hear of it from a work item. The device is of no use until it is added anew.
 */
static bool device_fatal(struct adapter *adapter)
{
	struct model_qp *model;
	unsigned long index;

	WRITE_ONCE(adapter->is_dead, true);
	tell_clients(adapter, IB_EVENT_DEVICE_FATAL);
	xa_for_each(&adapter->qps, index, model)
		qp_break(model);
	return true;
}

/* post.c loses the next write of no bytes. */
static bool lost_packet(struct adapter *adapter)
{
	atomic_inc(&adapter->packets_to_lose);
	return true;
}

static const struct mishap {
	const char *name;
	/* It returns whether the adapter had something that it could happen to. */
	bool (*cause)(struct adapter *adapter);
} mishaps[] = {
	{ "qp_fatal", qp_fatal },
	{ "cq_error", cq_error },
	{ "port_down", port_down },
	{ "port_up", port_up },
	{ "device_fatal", device_fatal },
	{ "lost_packet", lost_packet },
};

static int cause_everywhere(const struct mishap *mishap)
{
	struct adapter *adapter;
	bool happened = false;

	guard(mutex)(&adapters_lock);
	list_for_each_entry(adapter, &adapters, node)
		happened |= mishap->cause(adapter);
	return happened ? 0 : -ENOENT;
}

static int set_event(const char *text, const struct kernel_param *param)
{
	int i;

	for (i = 0; i < ARRAY_SIZE(mishaps); i++)
		if (sysfs_streq(text, mishaps[i].name))
			return cause_everywhere(&mishaps[i]);
	return -EINVAL;
}
module_param_call(event, set_event, NULL, NULL, 0200);

static int model_query_port(struct ib_device *device, u32 port, struct ib_port_attr *attr)
{
	int err = rxe_of(device)->query_port(device, port, attr);

	if (!err && READ_ONCE(adapter_of(device)->port_is_down)) {
		attr->state = IB_PORT_DOWN;
		attr->phys_state = IB_PORT_PHYS_STATE_POLLING;
	}
	return err;
}

void events_install(struct ib_device *device)
{
	device->ops.query_port = model_query_port;
}
