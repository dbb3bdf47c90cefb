// SPDX-License-Identifier: GPL-2.0

//! Raw bindings for what `kernel::bindings` lacks, generated from `helpers.h`.

// This module is private, so only what `kapi` exports again can be named outside it.
pub(crate) use generated::*;

#[allow(
    clippy::all,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unknown_lints,
    unnecessary_transmutes,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]
mod generated {
    use pin_init::{MaybeZeroable, Zeroable};

    type __kernel_size_t = usize;
    type __kernel_ssize_t = isize;
    type __kernel_ptrdiff_t = isize;

    // SAFETY: The structure has no field but `Storage`.
    unsafe impl<Storage: Zeroable> Zeroable for __BindgenBitfieldUnit<Storage> {}

    // SAFETY: The structure has no size.
    unsafe impl<T> Zeroable for __BindgenUnionField<T> {}

    include!(concat!(env!("KAPI_OBJECTS"), "/bindings.rs"));
}

/// Checks bindgen's layouts against those of the compiler that built the kernel (`layout.c`).
///
/// bindgen sees only some of that compiler's flags, and a missing one can move a field.
macro_rules! assert_layouts {
    ($($type:ident $(.$field:ident)? == $expected:ident,)*) => {
        $(kernel::static_assert!(assert_layouts!(@ $type $($field)?) == $expected as usize);)*
    };
    (@ $type:ident) => { core::mem::size_of::<$type>() };
    (@ $type:ident $field:ident) => { core::mem::offset_of!($type, $field) };
}

assert_layouts! {
    ctl_table == KAPI_SIZE_ctl_table,
    ib_atomic_wr == KAPI_SIZE_ib_atomic_wr,
    ib_client == KAPI_SIZE_ib_client,
    ib_cq_init_attr == KAPI_SIZE_ib_cq_init_attr,
    ib_device == KAPI_SIZE_ib_device,
    ib_mr == KAPI_SIZE_ib_mr,
    ib_pd == KAPI_SIZE_ib_pd,
    ib_qp_init_attr == KAPI_SIZE_ib_qp_init_attr,
    ib_rdma_wr == KAPI_SIZE_ib_rdma_wr,
    ib_recv_wr == KAPI_SIZE_ib_recv_wr,
    ib_reg_wr == KAPI_SIZE_ib_reg_wr,
    ib_send_wr == KAPI_SIZE_ib_send_wr,
    ib_sge == KAPI_SIZE_ib_sge,
    ib_wc == KAPI_SIZE_ib_wc,
    kvec == KAPI_SIZE_kvec,
    ubuf_info_msgzc_mmpin == KAPI_SIZE_mmpin,
    msghdr == KAPI_SIZE_msghdr,
    net_proto_family == KAPI_SIZE_net_proto_family,
    proto == KAPI_SIZE_proto,
    proto_ops == KAPI_SIZE_proto_ops,
    rdma_cm_event == KAPI_SIZE_rdma_cm_event,
    rdma_cm_id == KAPI_SIZE_rdma_cm_id,
    rdma_conn_param == KAPI_SIZE_rdma_conn_param,
    scatterlist == KAPI_SIZE_scatterlist,
    sock == KAPI_SIZE_sock,
    socket == KAPI_SIZE_socket,
    tasklet_struct == KAPI_SIZE_tasklet_struct,
    wait_queue_entry == KAPI_SIZE_wait_queue_entry,
    ctl_table.extra2 == KAPI_ctl_table_extra2,
    ib_cq.cq_context == KAPI_ib_cq_cq_context,
    ib_device.attrs == KAPI_ib_device_attrs,
    ib_device.node_type == KAPI_ib_device_node_type,
    ib_device.num_comp_vectors == KAPI_ib_device_num_comp_vectors,
    ib_mr.iova == KAPI_ib_mr_iova,
    ib_pd.local_dma_lkey == KAPI_ib_pd_local_dma_lkey,
    ib_qp.send_cq == KAPI_ib_qp_send_cq,
    ib_wc.byte_len == KAPI_ib_wc_byte_len,
    msghdr.msg_flags == KAPI_msghdr_msg_flags,
    proto.obj_size == KAPI_proto_obj_size,
    proto.owner == KAPI_proto_owner,
    proto.sysctl_rmem == KAPI_proto_sysctl_rmem,
    proto_ops.recvmsg == KAPI_proto_ops_recvmsg,
    rdma_cm_id.qp == KAPI_rdma_cm_id_qp,
    rdma_cm_id.route == KAPI_rdma_cm_id_route,
    sa_path_rec.sl == KAPI_sa_path_rec_sl,
    socket.sk == KAPI_socket_sk,
}
