/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The kernel's inline functions and macros, as functions that Rust can call,
 * and the input to bindgen.
 */
#ifndef KAPI_SHIM_H
#define KAPI_SHIM_H

#include <asm/ioctls.h>
#include <linux/highmem.h>
#include <linux/in.h>
#include <linux/inetdevice.h>
#include <linux/interrupt.h>
#include <linux/ipv6.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/net.h>
#include <linux/poll.h>
#include <linux/random.h>
#include <linux/ratelimit.h>
#include <linux/sysctl.h>
#include <linux/user_namespace.h>
#include <linux/workqueue.h>
#include <net/addrconf.h>
#include <net/net_namespace.h>
#include <net/sock.h>
#include <rdma/ib_cm.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>

/* Constants that bindgen cannot evaluate. */
enum {
	KAPI_EPOLL_READ = (__force int)(EPOLLIN | EPOLLRDNORM),
	KAPI_EPOLL_WRITE = (__force int)(EPOLLOUT | EPOLLWRNORM),
	KAPI_EPOLL_WRITE_BAND = (__force int)EPOLLWRBAND,
	KAPI_SIOCINQ = SIOCINQ,
	KAPI_SIOCOUTQ = SIOCOUTQ,
	KAPI_GFP_KERNEL = (__force int)GFP_KERNEL,
	KAPI_ICMP = IPPROTO_ICMP,
	KAPI_ICMPV6 = IPPROTO_ICMPV6,
	KAPI_REJ_TIMEOUT = IB_CM_REJ_TIMEOUT,
	KAPI_REJ_NO_SERVICE = IB_CM_REJ_INVALID_SERVICE_ID,
	KAPI_DEVICE_NAME_LEN = IB_DEVICE_NAME_MAX,
};

/* How many per-CPU counters there are. */
#define KAPI_COUNTERS 128

/* Defined in hooks.c, which only a build for the selftests has. */
extern unsigned int kapi_hook_fail_site;
extern unsigned int kapi_hook_fail_skip;
extern unsigned int kapi_hook_hold;
extern unsigned int kapi_hook_fail_reset;

/* Defined in trace.c. */
void kapi_trace_link(const struct sockaddr *local, const struct sockaddr *remote, u8 tos,
		     const char *state, const char *reason);
void kapi_trace_cm_event(const struct rdma_cm_id *id, const struct rdma_cm_event *event);
void kapi_trace_teardown(const char *step, const void *object);
void kapi_trace_drop(const struct sockaddr *source, const struct sockaddr *dest, size_t len,
		     const char *reason);

bool kapi_ratelimit(void);
bool kapi_ratelimit_quietly(void);

struct kmem_cache *kapi_create_buffer_cache(const char *name, unsigned int len, unsigned int align,
					    void (*ctor)(void *));
bool kapi_want_init_on_free(void);
void *kapi_kmem_cache_alloc(struct kmem_cache *cache, gfp_t flags, int node);

void kapi_spin_lock_bh(spinlock_t *lock);
bool kapi_spin_trylock_bh(spinlock_t *lock);
void kapi_spin_unlock_bh(spinlock_t *lock);

struct workqueue_struct *kapi_alloc_unbound_workqueue(const char *name);
void kapi_tasklet_schedule(struct tasklet_struct *tasklet);
void kapi_init_woken_wait(struct wait_queue_entry *entry);

void kapi_sock_hold(struct sock *sk);
void kapi_sock_put(struct sock *sk);
void kapi_sock_orphan(struct sock *sk);
int kapi_sock_bound_dev_if(const struct sock *sk);
int kapi_sock_sndbuf(const struct sock *sk);
int kapi_sock_rcvbuf(const struct sock *sk);
long kapi_sock_sndtimeo(const struct sock *sk, bool noblock);
long kapi_sock_rcvtimeo(const struct sock *sk, bool noblock);
void kapi_sk_data_ready(struct sock *sk);
void kapi_sk_write_space(struct sock *sk);
void kapi_sk_wake_all(struct sock *sk);
wait_queue_head_t *kapi_sk_sleep(struct sock *sk);
void kapi_sock_poll_wait(struct file *file, struct socket *sock, poll_table *table);

struct net *kapi_maybe_get_net(struct net *net);
void kapi_put_net(struct net *net);
bool kapi_ipv6_mod_enabled(void);
bool kapi_net_admin_capable(const struct net *net);
int kapi_ifindex_with_ipv4(struct net *net, __be32 address);
int kapi_ifindex_with_ipv6(struct net *net, const u8 *address, int scope);

uid_t kapi_current_user(void);
bool kapi_try_module_get(void);
void kapi_module_put(void);
unsigned long kapi_totalram_pages(void);
unsigned int kapi_current_flags(void);
s64 kapi_ktime_get_real(void);

void kapi_counter_add(unsigned int index, u64 amount);
u64 kapi_counter_sum(unsigned int index);

struct ctl_table_header *kapi_register_net_sysctl(const char *path, struct ctl_table *table,
						  size_t count);
void kapi_unregister_net_sysctl(struct ctl_table_header *header);

int __percpu *kapi_proto_percpu(void);
bool kapi_sock_flag(const struct sock *sk, enum sock_flags flag);
void kapi_sock_valbool_flag(struct sock *sk, enum sock_flags flag, bool value);
unsigned long kapi_sock_lingertime(const struct sock *sk);
u64 kapi_sock_i_ino(struct sock *sk);
void kapi_lock_sock(struct sock *sk);
int kapi_copy_from_sockptr(void *to, const sockptr_t *from, size_t len);
bool kapi_user_backed_iter(const struct iov_iter *iter);
unsigned long kapi_iter_iov_addr(const struct iov_iter *iter);
size_t kapi_iter_iov_len(const struct iov_iter *iter);

struct rdma_cm_id *kapi_rdma_create_rc_id(struct net *net, rdma_cm_event_handler handler,
					  void *context);

bool kapi_ib_device_try_get(struct ib_device *device);
void kapi_ib_device_name(const struct ib_device *device, char *name);
enum rdma_driver_id kapi_ib_device_driver_id(const struct ib_device *device);
int kapi_ibdev_to_node(struct ib_device *device);
unsigned int kapi_ib_device_local_cpus(struct ib_device *device);
bool kapi_ib_device_is_coherent(struct ib_device *device);
void kapi_ib_register_event_handler(struct ib_event_handler *handler, struct ib_device *device,
				    void (*call)(struct ib_event_handler *, struct ib_event *));
struct ib_pd *kapi_ib_alloc_pd(struct ib_device *device);
void kapi_ib_dealloc_unused_pd(struct ib_pd *pd);
struct ib_cq *kapi_ib_create_cq(struct ib_device *device, ib_comp_handler handler,
				void (*on_event)(struct ib_event *, void *), void *context,
				const struct ib_cq_init_attr *attr);
void *kapi_ib_cq_context(const struct ib_cq *cq);
void kapi_ib_cq_clear_context(struct ib_cq *cq);
int kapi_ib_poll_cq(struct ib_cq *cq, int count, struct ib_wc *wc);
int kapi_ib_req_notify_cq(struct ib_cq *cq, enum ib_cq_notify_flags flags);
struct ib_cq *kapi_ib_qp_cq(const struct ib_qp *qp);
int kapi_ib_qp_set_error(struct ib_qp *qp);
int kapi_ib_post_empty_write(struct ib_qp *qp, u64 id);
int kapi_ib_post_empty_recv(struct ib_qp *qp, u64 id);
bool kapi_rdma_destroy_qp_checked(struct rdma_cm_id *id);
bool kapi_ib_qp_is_unconnected(struct ib_qp *qp);
int kapi_ib_post_send(struct ib_qp *qp, const struct ib_send_wr *wr,
		      const struct ib_send_wr **refused);
int kapi_ib_post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr);
int kapi_ib_dereg_mr(struct ib_mr *mr);
void kapi_ib_update_fast_reg_key(struct ib_mr *mr, u8 key);

void kapi_memcpy_to_page(struct page *page, size_t offset, const char *from, size_t len);
void kapi_memcpy_from_page(char *to, struct page *page, size_t offset, size_t len);
void kapi_sg_set_dma(struct scatterlist *sg, u64 addr, unsigned int len);
u64 kapi_ib_dma_map_page(struct ib_device *device, struct page *page, unsigned long offset,
			 size_t len, enum dma_data_direction direction);
void kapi_ib_dma_unmap_page(struct ib_device *device, u64 addr, size_t len,
			    enum dma_data_direction direction);
bool kapi_ib_dma_need_sync(struct ib_device *device, u64 addr);
void kapi_ib_dma_unmap_page_unsynced(struct ib_device *device, u64 addr, size_t len,
				     enum dma_data_direction direction);
int kapi_dma_get_cache_alignment(void);
u64 kapi_ib_dma_map_single(struct ib_device *device, void *cpu, size_t len,
			   enum dma_data_direction direction);
int kapi_ib_dma_mapping_error(struct ib_device *device, u64 addr);
void kapi_ib_dma_unmap_single(struct ib_device *device, u64 addr, size_t len,
			      enum dma_data_direction direction);
void kapi_ib_dma_sync_single_for_cpu(struct ib_device *device, u64 addr, size_t len,
				     enum dma_data_direction direction);
void kapi_ib_dma_sync_single_for_device(struct ib_device *device, u64 addr, size_t len,
					enum dma_data_direction direction);

#endif /* KAPI_SHIM_H */
