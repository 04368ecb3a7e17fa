/* Takes the place of stock.c's RC set-up when that is built with -DEFA: the rows of srd.rs. */
#include <infiniband/efadv.h>

static struct ibv_qp *srd_qp(struct ibv_pd *pd, struct ibv_cq *cq, bool builder)
{
	struct ibv_qp_init_attr_ex init = {
		.qp_type = IBV_QPT_DRIVER, .send_cq = cq, .recv_cq = cq, .pd = pd, .cap = { DEPTH, DEPTH, 1, 1, MESSAGE },
		.comp_mask = IBV_QP_INIT_ATTR_PD | (builder ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.send_ops_flags = IBV_QP_EX_WITH_SEND };
	struct efadv_qp_init_attr srd = { .driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD };

	return activate(MUST(efadv_create_qp_ex(pd->context, &init, &srd, sizeof(srd))));
}

/* Gives the context, or nothing if efa lacks what the row needs. It has no single-threaded mode. */
static struct ibv_context *set_up(struct state *s, const struct row *row, bool single)
{
	static uint8_t memory[4096] __attribute__((aligned(4096)));
	struct ibv_ah_attr route = { .is_global = 1, .port_num = 1 };

	if (single || row->stage == POST_WRITES || row->fields == LEN_QPN_TS)
		return NULL;
	struct ibv_context *context = MUST(ibv_open_device(MUST(MUST(ibv_get_device_list(NULL))[0])));
	struct ibv_pd *pd = MUST(ibv_alloc_pd(context));
	struct ibv_mr *mr = MUST(ibv_reg_mr(pd, memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE));

	MUST(!ibv_query_gid(context, 1, 0, &route.grh.dgid));
	struct ibv_ah *ah = MUST(ibv_create_ah(pd, &route));
	if (row->getters) {
		s->cq_ex = MUST(ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){ .cqe = 2 * DEPTH, .wc_flags = row->fields }));
		s->cq = ibv_cq_ex_to_cq(s->cq_ex);
	} else {
		s->cq = MUST(ibv_create_cq(context, 2 * DEPTH, NULL, NULL, 0));
	}
	s->peer_cq = MUST(ibv_create_cq(context, 2 * DEPTH, NULL, NULL, 0));
	s->qp = srd_qp(pd, s->cq, row->builder);
	s->qp_ex = ibv_qp_to_qp_ex(s->qp);
	s->peer = srd_qp(pd, s->peer_cq, false);

	/* In any one row, only one of the two sends. */
	struct ibv_qp *to = row->stage == POST_RECVS || row->stage == POLL_RECVS ? s->qp : s->peer;
	for (unsigned i = 0; i < BATCH; i++) {
		s->sge[i] = (struct ibv_sge){ (uintptr_t)memory + 64 * i, MESSAGE, mr->lkey };
		s->chain[i] = (struct ibv_send_wr){
			.wr_id = i, .next = i + 1 < BATCH ? &s->chain[i + 1] : NULL, .sg_list = &s->sge[i], .num_sge = 1,
			.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED, .wr.ud = { ah, to->qp_num, QKEY } };
	}
	s->send = s->send_inline = s->chain[BATCH - 1];
	s->send_inline.send_flags |= IBV_SEND_INLINE;
	s->recv = (struct ibv_recv_wr){ .sg_list = s->sge, .num_sge = 1 };
	return context;
}
