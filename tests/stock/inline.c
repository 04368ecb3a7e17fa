/* Gives symbols to the verbs that rdma-core's headers define inline. */
#include <infiniband/efadv.h>
#include <infiniband/mlx4dv.h>
#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>

int stock_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	return ibv_post_send(qp, wr, bad);
}

struct destination {
	struct ibv_ah *ah;
	uint32_t qp_num, qkey;
};

/* SRD has only this interface, which posts all or nothing. Inline data has one buffer at most. */
int stock_post_srd(struct ibv_qp *plain, int count, struct ibv_send_wr *wr, struct destination *to)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(plain);

	ibv_wr_start(qp);
	for (; count > 0; count--, wr++, to++) {
		qp->wr_id = wr->wr_id;
		qp->wr_flags = IBV_SEND_SIGNALED;
		if (wr->opcode == IBV_WR_SEND)
			ibv_wr_send(qp);
		else if (wr->opcode == IBV_WR_SEND_WITH_IMM)
			ibv_wr_send_imm(qp, wr->imm_data);
		else if (wr->opcode == IBV_WR_RDMA_READ)
			ibv_wr_rdma_read(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
		else if (wr->opcode == IBV_WR_RDMA_WRITE)
			ibv_wr_rdma_write(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
		else
			ibv_wr_rdma_write_imm(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr,
					      wr->imm_data);
		if (!(wr->send_flags & IBV_SEND_INLINE))
			ibv_wr_set_sge_list(qp, wr->num_sge, wr->sg_list);
		else if (wr->num_sge)
			ibv_wr_set_inline_data(qp, (void *)wr->sg_list->addr, wr->sg_list->length);
		else
			ibv_wr_set_inline_data(qp, wr, 0);
		ibv_wr_set_ud_addr(qp, to->ah, to->qp_num, to->qkey);
	}
	return ibv_wr_complete(qp);
}

/* The send operations that both the library and its efa device have. */
uint64_t stock_srd_operations(struct ibv_context *context)
{
	const uint32_t has_write = 1 << 3; /* Older headers have no name for it. */
	uint64_t operations = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
	struct efadv_device_attr attr;

	if (efadv_query_device(context, &attr, sizeof(attr)))
		return 0;
	if (attr.device_caps & EFADV_DEVICE_ATTR_CAPS_RDMA_READ)
		operations |= IBV_QP_EX_WITH_RDMA_READ;
	if (attr.device_caps & has_write)
		operations |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
	return operations;
}

int stock_post_recv(struct ibv_qp *qp, struct ibv_srq *srq, struct ibv_recv_wr *wr,
		    struct ibv_recv_wr **bad)
{
	return qp ? ibv_post_recv(qp, wr, bad) : ibv_post_srq_recv(srq, wr, bad);
}

int stock_arm(struct ibv_cq *cq, int solicited_only)
{
	return ibv_req_notify_cq(cq, solicited_only);
}

struct ibv_mw *stock_alloc_mw(struct ibv_pd *pd)
{
	return ibv_alloc_mw(pd, IBV_MW_TYPE_2);
}

int stock_dealloc_mw(struct ibv_mw *mw)
{
	return ibv_dealloc_mw(mw);
}

struct ibv_flow *stock_create_flow(struct ibv_qp *qp, const uint8_t *mac)
{
	struct __attribute__((packed)) {
		struct ibv_flow_attr attr;
		struct ibv_flow_spec_eth eth;
	} rule = {
		.attr = { .size = sizeof(rule), .num_of_specs = 1, .port = 2 },
		.eth = { .type = IBV_FLOW_SPEC_ETH, .size = sizeof(rule.eth) },
	};
	void *attr = &rule;

	memcpy(rule.eth.val.dst_mac, mac, 6);
	memset(rule.eth.mask.dst_mac, 0xff, 6);
	return ibv_create_flow(qp, attr);
}

int stock_destroy_flow(struct ibv_flow *flow)
{
	return ibv_destroy_flow(flow);
}

struct ibv_cq *stock_create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr,
			       bool wide)
{
	struct mlx5dv_cq_init_attr vendor = { .comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE,
					      .cqe_size = 128 };

	return ibv_cq_ex_to_cq(wide ? mlx5dv_create_cq(context, attr, &vendor) :
				      ibv_create_cq_ex(context, attr));
}

/* Each vendor has its way to have the CPU deliver short messages; mlx5's is on by default. */
struct ibv_qp *stock_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
			       uint32_t inline_receive, bool inline_responses)
{
	struct mlx4dv_qp_init_attr mlx4 = { MLX4DV_QP_INIT_ATTR_MASK_INL_RECV, inline_receive };
	struct mlx5dv_qp_init_attr mlx5 = { .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS };
	struct efadv_qp_init_attr efa = { .driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD };

	if (attr->qp_type == IBV_QPT_DRIVER) {
		attr->comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		attr->send_ops_flags = stock_srd_operations(context);
		return efadv_create_qp_ex(context, attr, &efa, sizeof(efa));
	}
	if (!mlx5dv_is_supported(context->device))
		return inline_receive ? mlx4dv_create_qp(context, attr, &mlx4) :
					ibv_create_qp_ex(context, attr);
	if (!inline_receive)
		mlx5.create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE;
	else if (inline_responses)
		mlx5.create_flags = MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE;
	return mlx5dv_create_qp(context, attr, &mlx5);
}

int stock_poll_cq(struct ibv_cq *cq, int max, struct ibv_wc *wc)
{
	return ibv_poll_cq(cq, max, wc);
}

static void read_fields(struct ibv_cq_ex *cq, uint64_t fields, struct ibv_wc *wc, uint64_t *stamp)
{
	wc->wr_id = cq->wr_id;
	wc->status = cq->status;
	if (fields & IBV_WC_EX_WITH_QP_NUM)
		wc->qp_num = ibv_wc_read_qp_num(cq);
	if (wc->status != IBV_WC_SUCCESS) {
		wc->vendor_err = ibv_wc_read_vendor_err(cq);
		return;
	}
	wc->opcode = ibv_wc_read_opcode(cq);
	wc->wc_flags = ibv_wc_read_wc_flags(cq);
	if (fields & IBV_WC_EX_WITH_BYTE_LEN)
		wc->byte_len = ibv_wc_read_byte_len(cq);
	if (fields & IBV_WC_EX_WITH_IMM)
		wc->imm_data = ibv_wc_read_imm_data(cq);
	if (fields & IBV_WC_EX_WITH_SRC_QP)
		wc->src_qp = ibv_wc_read_src_qp(cq);
	if (fields & IBV_WC_EX_WITH_SLID)
		wc->slid = ibv_wc_read_slid(cq);
	if (fields & IBV_WC_EX_WITH_SL)
		wc->sl = ibv_wc_read_sl(cq);
	if (fields & IBV_WC_EX_WITH_DLID_PATH_BITS)
		wc->dlid_path_bits = ibv_wc_read_dlid_path_bits(cq);
	if (fields & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP)
		*stamp = ibv_wc_read_completion_ts(cq);
}

/* As ibv_poll_cq, through the getters of an extended CQ. max is at least 1. */
int stock_poll_cq_ex(struct ibv_cq *plain, uint64_t fields, int max, struct ibv_wc *wc,
		     uint64_t *stamps)
{
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)plain;
	int count = 0, error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){});

	if (error)
		return error == ENOENT ? 0 : -1;
	do
		read_fields(cq, fields, &wc[count], &stamps[count]);
	while (++count < max && !(error = ibv_next_poll(cq)));
	ibv_end_poll(cq);
	return error && error != ENOENT ? -1 : count;
}

uint64_t stock_read_clock(struct ibv_context *context)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	return ibv_query_rt_values_ex(context, &values) ? 0 : values.raw_clock.tv_nsec;
}

/* Nanoseconds since 1970, or 0 if the device cannot tell. */
uint64_t stock_wall_time(struct ibv_context *context, uint64_t ticks)
{
	struct mlx5dv_clock_info info;

	if (!mlx5dv_is_supported(context->device) || mlx5dv_get_clock_info(context, &info))
		return 0;
	return mlx5dv_ts_to_ns(&info, ticks);
}
