// SPDX-License-Identifier: GPL-2.0
/* The kernel's inline functions and macros, and the fields that Rust cannot reach. */

#include "shim.h"

#include <linux/dma-map-ops.h>

bool kapi_ratelimit(void)
{
	static DEFINE_RATELIMIT_STATE(state, DEFAULT_RATELIMIT_INTERVAL, DEFAULT_RATELIMIT_BURST);

	return ___ratelimit(&state, KBUILD_MODNAME);
}

bool kapi_ratelimit_quietly(void)
{
	static struct ratelimit_state state =
		RATELIMIT_STATE_INIT_FLAGS(state, DEFAULT_RATELIMIT_INTERVAL,
					   DEFAULT_RATELIMIT_BURST, RATELIMIT_MSG_ON_RELEASE);

	return ___ratelimit(&state, KBUILD_MODNAME);
}

struct kmem_cache *kapi_create_buffer_cache(const char *name, unsigned int len, unsigned int align,
					    void (*ctor)(void *))
{
	struct kmem_cache_args args = {
		.align = align,
		.usersize = len,
		.ctor = ctor,
		.use_freeptr_offset = !!ctor,
		.sheaf_capacity = 60,
	};

	return kmem_cache_create(name, len, &args, 0);
}

bool kapi_want_init_on_free(void)
{
	return want_init_on_free();
}

void *kapi_kmem_cache_alloc(struct kmem_cache *cache, gfp_t flags, int node)
{
	if (node == NUMA_NO_NODE)
		return kmem_cache_alloc(cache, flags);
	return kmem_cache_alloc_node(cache, flags, node);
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

int kapi_sock_bound_dev_if(const struct sock *sk)
{
	return READ_ONCE(sk->sk_bound_dev_if);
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

void kapi_sk_wake_all(struct sock *sk)
{
	struct socket_wq *wq;

	guard(rcu)();
	wq = rcu_dereference(sk->sk_wq);
	if (skwq_has_sleeper(wq))
		wake_up_all(&wq->wait);
}

wait_queue_head_t *kapi_sk_sleep(struct sock *sk)
{
	return sk_sleep(sk);
}

void kapi_sock_poll_wait(struct file *file, struct socket *sock, poll_table *table)
{
	sock_poll_wait(file, sock, table);
}

struct net *kapi_maybe_get_net(struct net *net)
{
	return maybe_get_net(net);
}

void kapi_put_net(struct net *net)
{
	put_net(net);
}

bool kapi_ipv6_mod_enabled(void)
{
	return ipv6_mod_enabled();
}

bool kapi_net_admin_capable(const struct net *net)
{
	return ns_capable(net->user_ns, CAP_NET_ADMIN);
}

int kapi_ifindex_with_ipv4(struct net *net, __be32 address)
{
	struct net_device *dev;

	guard(rcu)();
	dev = __ip_dev_find(net, address, false);
	return dev ? dev->ifindex : 0;
}

int kapi_ifindex_with_ipv6(struct net *net, const u8 *address, int scope)
{
	struct net_device *dev = NULL;
	struct in6_addr aligned;

	memcpy(&aligned, address, sizeof(aligned));
	guard(rcu)();
	if (IS_ENABLED(CONFIG_IPV6))
		dev = ipv6_dev_find(net, &aligned, dev_get_by_index_rcu(net, scope));
	return dev ? dev->ifindex : 0;
}

uid_t kapi_current_user(void)
{
	kuid_t uid = current_euid();
	struct user_namespace *ns;

	for (ns = current_user_ns(); ns->parent; ns = ns->parent)
		if (!uid_eq(ns->owner, GLOBAL_ROOT_UID))
			uid = ns->owner;
	return __kuid_val(uid);
}

bool kapi_try_module_get(void)
{
	return try_module_get(THIS_MODULE);
}

void kapi_module_put(void)
{
	module_put(THIS_MODULE);
}

unsigned long kapi_totalram_pages(void)
{
	return totalram_pages();
}

unsigned int kapi_current_flags(void)
{
	return current->flags;
}

s64 kapi_ktime_get_real(void)
{
	return ktime_get_real_ns();
}

static DEFINE_PER_CPU(u64, counters[KAPI_COUNTERS]);

void kapi_counter_add(unsigned int index, u64 amount)
{
	this_cpu_add(counters[index], amount);
}

u64 kapi_counter_sum(unsigned int index)
{
	u64 sum = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		sum += READ_ONCE(per_cpu(counters[index], cpu));
	return sum;
}

struct ctl_table_header *kapi_register_net_sysctl(const char *path, struct ctl_table *table,
						  size_t count)
{
	return register_net_sysctl_sz(&init_net, path, table, count);
}

void kapi_unregister_net_sysctl(struct ctl_table_header *header)
{
	unregister_net_sysctl_table(header);
}

int __percpu *kapi_proto_percpu(void)
{
	static DEFINE_PER_CPU(int, forward_alloc);

	return &forward_alloc;
}

bool kapi_sock_flag(const struct sock *sk, enum sock_flags flag)
{
	return sock_flag(sk, flag);
}

void kapi_sock_valbool_flag(struct sock *sk, enum sock_flags flag, bool value)
{
	sock_valbool_flag(sk, flag, value);
}

unsigned long kapi_sock_lingertime(const struct sock *sk)
{
	return READ_ONCE(sk->sk_lingertime);
}

u64 kapi_sock_i_ino(struct sock *sk)
{
	return sock_i_ino(sk);
}

void kapi_lock_sock(struct sock *sk)
{
	lock_sock(sk);
}

int kapi_copy_from_sockptr(void *to, const sockptr_t *from, size_t len)
{
	return copy_from_sockptr(to, *from, len);
}

bool kapi_user_backed_iter(const struct iov_iter *iter)
{
	return user_backed_iter(iter);
}

unsigned long kapi_iter_iov_addr(const struct iov_iter *iter)
{
	return (unsigned long)iter_iov_addr(iter);
}

size_t kapi_iter_iov_len(const struct iov_iter *iter)
{
	return iter_iov_len(iter);
}

struct rdma_cm_id *kapi_rdma_create_rc_id(struct net *net, rdma_cm_event_handler handler,
					  void *context)
{
	return rdma_create_id(net, handler, context, RDMA_PS_TCP, IB_QPT_RC);
}

bool kapi_ib_device_try_get(struct ib_device *device)
{
	return ib_device_try_get(device);
}

void kapi_ib_device_name(const struct ib_device *device, char *name)
{
	strscpy_pad(name, device->name, IB_DEVICE_NAME_MAX);
}

enum rdma_driver_id kapi_ib_device_driver_id(const struct ib_device *device)
{
	return device->ops.driver_id;
}

int kapi_ibdev_to_node(struct ib_device *device)
{
	return ibdev_to_node(device);
}

unsigned int kapi_ib_device_local_cpus(struct ib_device *device)
{
	int node = ibdev_to_node(device);

	return node == NUMA_NO_NODE ? 0 : nr_cpus_node(node);
}

bool kapi_ib_device_is_coherent(struct ib_device *device)
{
	return ib_uses_virt_dma(device) || dev_is_dma_coherent(device->dma_device);
}

void kapi_ib_register_event_handler(struct ib_event_handler *handler, struct ib_device *device,
				    void (*call)(struct ib_event_handler *, struct ib_event *))
{
	INIT_IB_EVENT_HANDLER(handler, device, call);
	ib_register_event_handler(handler);
}

struct ib_pd *kapi_ib_alloc_pd(struct ib_device *device)
{
	return ib_alloc_pd(device, 0);
}

void kapi_ib_dealloc_unused_pd(struct ib_pd *pd)
{
	if (!atomic_read(&pd->usecnt))
		ib_dealloc_pd_user(pd, NULL);
}

struct ib_cq *kapi_ib_create_cq(struct ib_device *device, ib_comp_handler handler,
				void (*on_event)(struct ib_event *, void *), void *context,
				const struct ib_cq_init_attr *attr)
{
	return ib_create_cq(device, handler, on_event, context, attr);
}

void *kapi_ib_cq_context(const struct ib_cq *cq)
{
	return READ_ONCE(cq->cq_context);
}

void kapi_ib_cq_clear_context(struct ib_cq *cq)
{
	WRITE_ONCE(cq->cq_context, NULL);
	synchronize_rcu();
}

int kapi_ib_poll_cq(struct ib_cq *cq, int count, struct ib_wc *wc)
{
	return ib_poll_cq(cq, count, wc);
}

int kapi_ib_req_notify_cq(struct ib_cq *cq, enum ib_cq_notify_flags flags)
{
	return ib_req_notify_cq(cq, flags);
}

struct ib_cq *kapi_ib_qp_cq(const struct ib_qp *qp)
{
	return qp->send_cq;
}

int kapi_ib_qp_set_error(struct ib_qp *qp)
{
	struct ib_qp_attr attr = { .qp_state = IB_QPS_ERR };

	return ib_modify_qp(qp, &attr, IB_QP_STATE);
}

int kapi_ib_post_empty_write(struct ib_qp *qp, u64 id)
{
	struct ib_rdma_wr request = {
		.wr = { .wr_id = id, .opcode = IB_WR_RDMA_WRITE, .send_flags = IB_SEND_SIGNALED },
	};

	return ib_post_send(qp, &request.wr, NULL);
}

int kapi_ib_post_empty_recv(struct ib_qp *qp, u64 id)
{
	struct ib_recv_wr request = { .wr_id = id };

	return ib_post_recv(qp, &request, NULL);
}

/* rdma_destroy_qp() has no result, but a QP that has survived it is still a tracked resource. */
bool kapi_rdma_destroy_qp_checked(struct rdma_cm_id *id)
{
	struct rdma_restrack_entry *ours = &id->qp->res, *found;
	u32 number = ours->id;

	rdma_destroy_qp(id);
	found = rdma_restrack_get_byid(id->device, RDMA_RESTRACK_QP, number);
	if (IS_ERR(found))
		return true;
	rdma_restrack_put(found);
	return found != ours;
}

bool kapi_ib_qp_is_unconnected(struct ib_qp *qp)
{
	struct ib_qp_init_attr init;
	struct ib_qp_attr attr;

	return !ib_query_qp(qp, &attr, IB_QP_STATE, &init) && attr.qp_state < IB_QPS_RTS;
}

int kapi_ib_post_send(struct ib_qp *qp, const struct ib_send_wr *wr,
		      const struct ib_send_wr **refused)
{
	return ib_post_send(qp, wr, refused);
}

int kapi_ib_post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr)
{
	return ib_post_recv(qp, wr, NULL);
}

int kapi_ib_dereg_mr(struct ib_mr *mr)
{
	return ib_dereg_mr(mr);
}

void kapi_ib_update_fast_reg_key(struct ib_mr *mr, u8 key)
{
	ib_update_fast_reg_key(mr, key);
}

void kapi_memcpy_to_page(struct page *page, size_t offset, const char *from, size_t len)
{
	memcpy_to_page(page, offset, from, len);
}

void kapi_memcpy_from_page(char *to, struct page *page, size_t offset, size_t len)
{
	memcpy_from_page(to, page, offset, len);
}

void kapi_sg_set_dma(struct scatterlist *sg, u64 addr, unsigned int len)
{
	sg_dma_address(sg) = addr;
	sg_dma_len(sg) = len;
}

u64 kapi_ib_dma_map_page(struct ib_device *device, struct page *page, unsigned long offset,
			 size_t len, enum dma_data_direction direction)
{
	return ib_dma_map_page(device, page, offset, len, direction);
}

void kapi_ib_dma_unmap_page(struct ib_device *device, u64 addr, size_t len,
			    enum dma_data_direction direction)
{
	ib_dma_unmap_page(device, addr, len, direction);
}

bool kapi_ib_dma_need_sync(struct ib_device *device, u64 addr)
{
	return !ib_uses_virt_dma(device) && dma_need_sync(device->dma_device, addr);
}

void kapi_ib_dma_unmap_page_unsynced(struct ib_device *device, u64 addr, size_t len,
				     enum dma_data_direction direction)
{
	dma_unmap_page_attrs(device->dma_device, addr, len, direction, DMA_ATTR_SKIP_CPU_SYNC);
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
