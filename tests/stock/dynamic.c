/* Dynamic connections through mlx5dv, for the comparison in tests/dynamic.rs. */
#include <infiniband/mlx5dv.h>

/* Takes a new QP through `count` states. */
static struct ibv_qp *started(struct ibv_qp *qp, struct ibv_qp_attr *attr, const int *masks, int count)
{
	for (int step = 0; qp && step < count; step++) {
		attr->qp_state = IBV_QPS_INIT + step;
		if (ibv_modify_qp(qp, attr, IBV_QP_STATE | masks[step]))
			return NULL;
	}
	return qp;
}

static struct ibv_qp_attr attributes(uint8_t port)
{
	return (struct ibv_qp_attr){
		.port_num = port,
		.path_mtu = IBV_MTU_4096,
		.ah_attr = { .port_num = port, .is_global = 1 },
		.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
		.min_rnr_timer = 12,
		.timeout = 14,
		.retry_cnt = 7,
		.max_rd_atomic = 4,
	};
}

struct ibv_qp *stock_dct(struct ibv_pd *pd, struct ibv_cq *cq, struct ibv_srq *srq, uint8_t port, uint64_t key)
{
	const int masks[] = { IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS,
			      IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER };
	struct ibv_qp_attr attr = attributes(port);
	struct ibv_qp_init_attr_ex init = {
		.qp_type = IBV_QPT_DRIVER,
		.send_cq = cq,
		.recv_cq = cq,
		.srq = srq,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = pd,
	};
	struct mlx5dv_qp_init_attr vendor = {
		.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC | MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
		.create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE,
		.dc_init_attr = { .dc_type = MLX5DV_DCTYPE_DCT, .dct_access_key = key },
	};

	return started(mlx5dv_create_qp(pd->context, &init, &vendor), &attr, masks, 2);
}

struct ibv_qp *stock_dci(struct ibv_pd *pd, struct ibv_cq *cq, uint8_t port, struct ibv_qp_cap *cap)
{
	const int masks[] = { IBV_QP_PORT | IBV_QP_PKEY_INDEX, IBV_QP_AV | IBV_QP_PATH_MTU,
			      IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				      IBV_QP_MAX_QP_RD_ATOMIC };
	struct ibv_qp_attr attr = attributes(port);
	struct ibv_qp_init_attr_ex init = {
		.qp_type = IBV_QPT_DRIVER,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = *cap,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE |
				  IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ |
				  IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
	};
	struct mlx5dv_qp_init_attr vendor = {
		.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC | MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
		.create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE,
		.dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI,
	};

	return started(mlx5dv_create_qp(pd->context, &init, &vendor), &attr, masks, 3);
}

/* The remote address of every operation is in `wr.atomic`. Inline data has one buffer. */
int stock_post_dc(struct ibv_qp *plain, const struct ibv_send_wr *wr, struct ibv_ah *ah, uint32_t target,
		  uint64_t key)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(plain);
	uint64_t address = wr->wr.atomic.remote_addr;
	uint32_t rkey = wr->wr.atomic.rkey;

	ibv_wr_start(qp);
	qp->wr_flags = wr->send_flags & ~IBV_SEND_INLINE;
	if (wr->opcode == IBV_WR_SEND)
		ibv_wr_send(qp);
	else if (wr->opcode == IBV_WR_SEND_WITH_IMM)
		ibv_wr_send_imm(qp, wr->imm_data);
	else if (wr->opcode == IBV_WR_RDMA_WRITE)
		ibv_wr_rdma_write(qp, rkey, address);
	else if (wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		ibv_wr_rdma_write_imm(qp, rkey, address, wr->imm_data);
	else if (wr->opcode == IBV_WR_RDMA_READ)
		ibv_wr_rdma_read(qp, rkey, address);
	else if (wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		ibv_wr_atomic_fetch_add(qp, rkey, address, wr->wr.atomic.compare_add);
	else
		ibv_wr_atomic_cmp_swp(qp, rkey, address, wr->wr.atomic.compare_add, wr->wr.atomic.swap);
	mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(qp), ah, target, key);
	if (wr->send_flags & IBV_SEND_INLINE)
		ibv_wr_set_inline_data(qp, (void *)wr->sg_list->addr, wr->sg_list->length);
	else
		ibv_wr_set_sge_list(qp, wr->num_sge, wr->sg_list);
	return ibv_wr_complete(qp);
}
