/* The extended posting interface, for the comparison in tests/applications.rs. */
#include <infiniband/mlx5dv.h>

/* An RC QP on InfiniBand that is connected to itself. */
struct ibv_qp *stock_looped_qp(struct ibv_pd *pd, struct ibv_cq *cq, uint16_t lid, struct ibv_qp_cap *cap)
{
	const int masks[] = {
		IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS,
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
			IBV_QP_MIN_RNR_TIMER,
		IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	struct ibv_qp_init_attr_ex init = {
		.qp_type = IBV_QPT_RC,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = *cap,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
	};
	struct ibv_qp *qp = ibv_create_qp_ex(pd->context, &init);
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.path_mtu = IBV_MTU_4096,
		.ah_attr = { .port_num = 1, .dlid = lid },
		.dest_qp_num = qp ? qp->qp_num : 0,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
	};

	for (int step = 0; qp && step < 3; step++) {
		attr.qp_state = IBV_QPS_INIT + step;
		if (ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[step]))
			return NULL;
	}
	return qp;
}

/* Builds `count` writes of the same slices, and then posts or abandons them. */
int stock_write_slices(struct ibv_qp *plain, uint64_t address, uint32_t rkey, const struct ibv_data_buf *slices,
		       size_t slice_count, unsigned count, _Bool abandons)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(plain);

	ibv_wr_start(qp);
	while (count--) {
		qp->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_rdma_write(qp, rkey, address);
		ibv_wr_set_inline_data_list(qp, slice_count, slices);
	}
	if (!abandons)
		return ibv_wr_complete(qp);
	ibv_wr_abort(qp);
	return 0;
}
