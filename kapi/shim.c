// SPDX-License-Identifier: GPL-2.0
/* Each function forwards one inline function or macro, and decides nothing. */

#include "shim.h"

bool kapi_ratelimit(void)
{
	static DEFINE_RATELIMIT_STATE(state, DEFAULT_RATELIMIT_INTERVAL, DEFAULT_RATELIMIT_BURST);

	return ___ratelimit(&state, KBUILD_MODNAME);
}

void kapi_spin_lock_bh(spinlock_t *lock)
{
	spin_lock_bh(lock);
}

bool kapi_spin_trylock_bh(spinlock_t *lock)
{
	return spin_trylock_bh(lock);
}

void kapi_spin_unlock_bh(spinlock_t *lock)
{
	spin_unlock_bh(lock);
}

struct workqueue_struct *kapi_alloc_unbound_workqueue(const char *name)
{
	return alloc_workqueue("%s-%s", WQ_UNBOUND, 0, KBUILD_MODNAME, name);
}

void kapi_tasklet_schedule(struct tasklet_struct *tasklet)
{
	tasklet_schedule(tasklet);
}

void kapi_init_woken_wait(struct wait_queue_entry *entry)
{
	init_wait_func(entry, woken_wake_function);
}

void kapi_sock_hold(struct sock *sk)
{
	sock_hold(sk);
}

void kapi_sock_put(struct sock *sk)
{
	sock_put(sk);
}

void kapi_sock_orphan(struct sock *sk)
{
	sock_orphan(sk);
}

struct net *kapi_sock_net(const struct sock *sk)
{
	return sock_net(sk);
}

int kapi_sock_sndbuf(const struct sock *sk)
{
	return READ_ONCE(sk->sk_sndbuf);
}

int kapi_sock_rcvbuf(const struct sock *sk)
{
	return READ_ONCE(sk->sk_rcvbuf);
}

long kapi_sock_sndtimeo(const struct sock *sk, bool noblock)
{
	return sock_sndtimeo(sk, noblock);
}

long kapi_sock_rcvtimeo(const struct sock *sk, bool noblock)
{
	return sock_rcvtimeo(sk, noblock);
}

void kapi_sk_data_ready(struct sock *sk)
{
	sk->sk_data_ready(sk);
}

void kapi_sk_write_space(struct sock *sk)
{
	sk->sk_write_space(sk);
}

wait_queue_head_t *kapi_sk_sleep(struct sock *sk)
{
	return sk_sleep(sk);
}

void kapi_sock_poll_wait(struct file *file, struct socket *sock, poll_table *table)
{
	sock_poll_wait(file, sock, table);
}

struct rdma_cm_id *kapi_rdma_create_rc_id(rdma_cm_event_handler handler, void *context)
{
	return rdma_create_id(&init_net, handler, context, RDMA_PS_TCP, IB_QPT_RC);
}

bool kapi_ib_device_try_get(struct ib_device *device)
{
	return ib_device_try_get(device);
}

struct ib_pd *kapi_ib_alloc_pd(struct ib_device *device)
{
	return ib_alloc_pd(device, 0);
}

void kapi_ib_dealloc_pd(struct ib_pd *pd)
{
	ib_dealloc_pd(pd);
}

struct ib_cq *kapi_ib_create_cq(struct ib_device *device, ib_comp_handler handler,
				void *context, const struct ib_cq_init_attr *attr)
{
	return ib_create_cq(device, handler, NULL, context, attr);
}

void kapi_ib_destroy_cq(struct ib_cq *cq)
{
	ib_destroy_cq(cq);
}

int kapi_ib_poll_cq(struct ib_cq *cq, int count, struct ib_wc *wc)
{
	return ib_poll_cq(cq, count, wc);
}

int kapi_ib_req_notify_cq(struct ib_cq *cq, enum ib_cq_notify_flags flags)
{
	return ib_req_notify_cq(cq, flags);
}

int kapi_ib_post_send(struct ib_qp *qp, const struct ib_send_wr *wr)
{
	return ib_post_send(qp, wr, NULL);
}

int kapi_ib_post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr)
{
	return ib_post_recv(qp, wr, NULL);
}

int kapi_dma_get_cache_alignment(void)
{
	return dma_get_cache_alignment();
}

u64 kapi_ib_dma_map_single(struct ib_device *device, void *cpu, size_t len,
			   enum dma_data_direction direction)
{
	return ib_dma_map_single(device, cpu, len, direction);
}

int kapi_ib_dma_mapping_error(struct ib_device *device, u64 addr)
{
	return ib_dma_mapping_error(device, addr);
}

void kapi_ib_dma_unmap_single(struct ib_device *device, u64 addr, size_t len,
			      enum dma_data_direction direction)
{
	ib_dma_unmap_single(device, addr, len, direction);
}

void kapi_ib_dma_sync_single_for_cpu(struct ib_device *device, u64 addr, size_t len,
				     enum dma_data_direction direction)
{
	ib_dma_sync_single_for_cpu(device, addr, len, direction);
}

void kapi_ib_dma_sync_single_for_device(struct ib_device *device, u64 addr, size_t len,
					enum dma_data_direction direction)
{
	ib_dma_sync_single_for_device(device, addr, len, direction);
}
