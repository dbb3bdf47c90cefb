// SPDX-License-Identifier: GPL-2.0
/* Kbuild compiles this only to assembly, and turns each entry into an assertion for ffi.rs. */

#include <linux/kbuild.h>

#include "helpers.h"

#define SIZE(type) DEFINE(type, sizeof(struct type))
#define FIELD(type, field) OFFSET(type.field, type, field)

static void __used layouts(void)
{
	SIZE(ctl_table);
	SIZE(ib_atomic_wr);
	SIZE(ib_client);
	SIZE(ib_cq_init_attr);
	SIZE(ib_device);
	SIZE(ib_mr);
	SIZE(ib_pd);
	SIZE(ib_qp_init_attr);
	SIZE(ib_rdma_wr);
	SIZE(ib_recv_wr);
	SIZE(ib_reg_wr);
	SIZE(ib_send_wr);
	SIZE(ib_sge);
	SIZE(ib_wc);
	SIZE(kvec);
	SIZE(msghdr);
	SIZE(net_proto_family);
	SIZE(proto);
	SIZE(proto_ops);
	SIZE(rdma_cm_event);
	SIZE(rdma_cm_id);
	SIZE(rdma_conn_param);
	SIZE(scatterlist);
	SIZE(sock);
	SIZE(socket);
	SIZE(tasklet_struct);
	SIZE(wait_queue_entry);
	DEFINE(ubuf_info_msgzc_mmpin, sizeof(struct mmpin));

	FIELD(ctl_table, extra2);
	FIELD(ib_cq, cq_context);
	FIELD(ib_device, attrs);
	FIELD(ib_device, node_type);
	FIELD(ib_device, num_comp_vectors);
	FIELD(ib_mr, iova);
	FIELD(ib_pd, local_dma_lkey);
	FIELD(ib_qp, send_cq);
	FIELD(ib_wc, byte_len);
	FIELD(msghdr, msg_flags);
	FIELD(proto, obj_size);
	FIELD(proto, owner);
	FIELD(proto, sysctl_rmem);
	FIELD(proto_ops, recvmsg);
	FIELD(rdma_cm_id, qp);
	FIELD(rdma_cm_id, route);
	FIELD(sa_path_rec, sl);
	FIELD(socket, sk);
}
