/*
 * stock MODE ROUNDS: the rows of baseline.rs through libibverbs, on the simulator's preload library.
 * Prints for each row its name, the entries handled, and the median nanoseconds per entry.
 *
 * MODE is "default", or "single": a single-threaded CQ and, where there is one, a thread domain.
 * Or it is "srq", for the rows of shared.rs, or "memory", which prints the bytes that a QP takes.
 */
#include "harness.h"

enum { MESSAGE = 32 };
enum {
	NO_FIELDS = 0,
	LEN = IBV_WC_EX_WITH_BYTE_LEN,
	LEN_QPN_TS = LEN | IBV_WC_EX_WITH_QP_NUM | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
};

/* Reached through a pointer, as an application's queues would be. */
struct state {
	struct ibv_qp *qp, *peer;
	struct ibv_qp_ex *qp_ex;
	struct ibv_srq *srq;
	struct ibv_cq *cq, *peer_cq;
	struct ibv_cq_ex *cq_ex;
	struct ibv_sge sge[BATCH];
	struct ibv_send_wr send, send_inline, write, chain[BATCH], *bad_send;
	struct ibv_recv_wr recv, *bad_recv;
	struct ibv_poll_cq_attr poll_attr;
	struct ibv_wc wc[BATCH];
	uint64_t sink;
};

INLINE int post_by_builder(struct state *s, const struct ibv_send_wr *wr, unsigned count, bool write, bool copy)
{
	struct ibv_qp_ex *qp = s->qp_ex;

	ibv_wr_start(qp);
	for (unsigned i = 0; i < count; i++) {
		qp->wr_id = wr[i].wr_id;
		qp->wr_flags = IBV_SEND_SIGNALED;
		if (write)
			ibv_wr_rdma_write(qp, wr[i].wr.rdma.rkey, wr[i].wr.rdma.remote_addr);
		else
			ibv_wr_send(qp);
		if (copy)
			ibv_wr_set_inline_data(qp, (void *)s->sge[i].addr, MESSAGE);
		else
			ibv_wr_set_sge(qp, s->sge[i].lkey, s->sge[i].addr, s->sge[i].length);
#ifdef EFA
		ibv_wr_set_ud_addr(qp, wr[i].wr.ud.ah, wr[i].wr.ud.remote_qpn, wr[i].wr.ud.remote_qkey);
#endif
	}
	return ibv_wr_complete(qp);
}

INLINE int poll_by_getters(struct state *s, unsigned fields, int max)
{
	struct ibv_cq_ex *cq = s->cq_ex;
	uint64_t sum = 0;
	int count = 0;

	if (ibv_start_poll(cq, &s->poll_attr))
		return 0;
	do {
		if (__builtin_expect(cq->status, 0))
			abort();
		sum += cq->wr_id;
		if (fields)
			sum += ibv_wc_read_byte_len(cq);
		if (fields == LEN_QPN_TS)
			sum += ibv_wc_read_qp_num(cq) + ibv_wc_read_completion_ts(cq);
	} while (++count < max && !ibv_next_poll(cq));
	ibv_end_poll(cq);
	s->sink = sum;
	return count;
}

/* Only these are counted. Each gives 0 if the call did what was expected. */
#define MEASURED(name, ...) static __attribute__((noipa)) int measured_##name(struct state *s) { return __VA_ARGS__; }
MEASURED(send, ibv_post_send(s->qp, &s->send, &s->bad_send))
MEASURED(inline, ibv_post_send(s->qp, &s->send_inline, &s->bad_send))
MEASURED(write, ibv_post_send(s->qp, &s->write, &s->bad_send))
MEASURED(chain, ibv_post_send(s->qp, s->chain, &s->bad_send))
MEASURED(wr_send, post_by_builder(s, &s->send, 1, false, false))
MEASURED(wr_inline, post_by_builder(s, &s->send, 1, false, true))
MEASURED(wr_write, post_by_builder(s, &s->write, 1, true, false))
MEASURED(wr_chain, post_by_builder(s, s->chain, BATCH, false, false))
MEASURED(recv, ibv_post_recv(s->qp, &s->recv, &s->bad_recv))
MEASURED(srq_recv, ibv_post_srq_recv(s->srq, &s->recv, &s->bad_recv))
MEASURED(poll0, ibv_poll_cq(s->cq, 1, s->wc))
MEASURED(poll1, ibv_poll_cq(s->cq, 1, s->wc) - 1)
MEASURED(poll16, ibv_poll_cq(s->cq, BATCH, s->wc) - BATCH)
MEASURED(none0, poll_by_getters(s, NO_FIELDS, 1))
MEASURED(none1, poll_by_getters(s, NO_FIELDS, 1) - 1)
MEASURED(none16, poll_by_getters(s, NO_FIELDS, BATCH) - BATCH)
MEASURED(len1, poll_by_getters(s, LEN, 1) - 1)
MEASURED(len16, poll_by_getters(s, LEN, BATCH) - BATCH)
MEASURED(all1, poll_by_getters(s, LEN_QPN_TS, 1) - 1)
MEASURED(all16, poll_by_getters(s, LEN_QPN_TS, BATCH) - BATCH)

enum stage { IDLE, POST_SENDS, POST_WRITES, POST_RECVS, POLL_SENDS, POLL_RECVS };

static const struct row {
	const char *name;
	unsigned entries;
	enum stage stage;
	int (*call)(struct state *);
	bool builder, getters, srq;
	unsigned fields;
} rows[] = {
	{ "post_send SEND", 1, POST_SENDS, measured_send },
	{ "post_send inline 32", 1, POST_SENDS, measured_inline },
	{ "post_send WRITE", 1, POST_WRITES, measured_write },
	{ "post_send chain x16", BATCH, POST_SENDS, measured_chain },
	/* The same four rows through ibv_wr_*, where the provider has that. */
	{ "post_send SEND", 1, POST_SENDS, measured_wr_send, .builder = true },
	{ "post_send inline 32", 1, POST_SENDS, measured_wr_inline, .builder = true },
	{ "post_send WRITE", 1, POST_WRITES, measured_wr_write, .builder = true },
	{ "post_send chain x16", BATCH, POST_SENDS, measured_wr_chain, .builder = true },
	{ "post_recv", 1, POST_RECVS, measured_recv },
	{ "poll_cq empty", 1, IDLE, measured_poll0 },
	{ "poll_cq send x1", 1, POLL_SENDS, measured_poll1 },
	{ "poll_cq send x16", BATCH, POLL_SENDS, measured_poll16 },
	{ "poll_cq recv x1", 1, POLL_RECVS, measured_poll1 },
	{ "poll_cq recv x16", BATCH, POLL_RECVS, measured_poll16 },
	{ "start_poll empty", 1, IDLE, measured_none0, .getters = true },
	{ "ex none send x16", BATCH, POLL_SENDS, measured_none16, .getters = true },
	{ "ex none recv x1", 1, POLL_RECVS, measured_none1, .getters = true },
	{ "ex none recv x16", BATCH, POLL_RECVS, measured_none16, .getters = true },
	{ "ex len recv x1", 1, POLL_RECVS, measured_len1, .getters = true, .fields = LEN },
	{ "ex len recv x16", BATCH, POLL_RECVS, measured_len16, .getters = true, .fields = LEN },
	{ "ex len+qpn+ts recv x1", 1, POLL_RECVS, measured_all1, .getters = true, .fields = LEN_QPN_TS },
	{ "ex len+qpn+ts recv x16", BATCH, POLL_RECVS, measured_all16, .getters = true, .fields = LEN_QPN_TS },
	{ "post_srq_recv", 1, POST_RECVS, measured_srq_recv, .srq = true },
	{ "ex len recv x16", BATCH, POLL_RECVS, measured_len16, .getters = true, .fields = LEN, .srq = true },
};

#ifdef EFA
#include "stock-efa.h"
#else
/* Gives the context, or nothing if the provider lacks what the row needs. */
static struct ibv_context *set_up(struct state *s, const struct row *row, bool single)
{
	static uint8_t memory[2 * 4096] __attribute__((aligned(4096)));
	struct ibv_context *context = MUST(ibv_open_device(MUST(MUST(ibv_get_device_list(NULL))[0])));
	struct ibv_pd *pd = MUST(ibv_alloc_pd(context)), *domain = pd;
	struct ibv_mr *mr = MUST(ibv_reg_mr(pd, memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
	struct ibv_td *td = single ? ibv_alloc_td(context, &(struct ibv_td_init_attr){}) : NULL;

	if (td)
		domain = MUST(ibv_alloc_parent_domain(context, &(struct ibv_parent_domain_init_attr){ .pd = pd, .td = td }));
	if (row->getters || single) {
		struct ibv_cq_init_attr_ex attr = { .cqe = DEPTH, .wc_flags = row->fields,
						    .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
						    .flags = single ? IBV_CREATE_CQ_ATTR_SINGLE_THREADED : 0 };
		s->cq_ex = MUST(ibv_create_cq_ex(context, &attr));
		s->cq = ibv_cq_ex_to_cq(s->cq_ex);
	} else {
		s->cq = MUST(ibv_create_cq(context, DEPTH, NULL, NULL, 0));
	}
	s->srq = row->srq ? MUST(ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { DEPTH, 1 } })) : NULL;
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_RC, .srq = s->srq, .send_cq = s->cq, .recv_cq = s->cq, .pd = domain,
		.cap = { DEPTH, DEPTH, 1, 1, MESSAGE },
		.comp_mask = IBV_QP_INIT_ATTR_PD | (row->builder ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE };
	s->qp = ibv_create_qp_ex(context, &attr);
	if (!s->qp && row->builder) {
		ibv_close_device(context);
		return NULL;
	}
	s->qp_ex = ibv_qp_to_qp_ex(MUST(s->qp));
	s->peer_cq = MUST(ibv_create_cq(context, DEPTH, NULL, NULL, 0));
	s->peer = MUST(ibv_create_qp(pd, &(struct ibv_qp_init_attr){
		.qp_type = IBV_QPT_RC, .send_cq = s->peer_cq, .recv_cq = s->peer_cq, .cap = { DEPTH, DEPTH, 1, 1, 0 } }));
	connect_to(s->qp, s->peer);
	connect_to(s->peer, s->qp);

	for (unsigned i = 0; i < BATCH; i++) {
		s->sge[i] = (struct ibv_sge){ (uintptr_t)memory + 64 * i, MESSAGE, mr->lkey };
		s->chain[i] = (struct ibv_send_wr){
			.wr_id = i, .next = i + 1 < BATCH ? &s->chain[i + 1] : NULL, .sg_list = &s->sge[i], .num_sge = 1,
			.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED,
			.wr.rdma = { (uintptr_t)memory + 4096, mr->rkey } };
	}
	s->send = s->send_inline = s->write = s->chain[BATCH - 1];
	s->send_inline.send_flags |= IBV_SEND_INLINE;
	s->write.opcode = IBV_WR_RDMA_WRITE;
	s->recv = (struct ibv_recv_wr){ .sg_list = s->sge, .num_sge = 1 };
	return context;
}
#endif

static void post_all(struct state *s, struct ibv_qp *sender, struct ibv_qp *receiver)
{
	for (int i = 0; i < DEPTH; i++) {
		if (receiver && receiver->srq)
			MUST(!ibv_post_srq_recv(receiver->srq, &s->recv, &s->bad_recv));
		else if (receiver)
			MUST(!ibv_post_recv(receiver, &s->recv, &s->bad_recv));
		MUST(!sender || !ibv_post_send(sender, &s->send, &s->bad_send));
	}
}

static int drain(struct state *s, struct ibv_cq *cq)
{
	int total = 0;

	verbs_sim_step();
	for (int count; (count = ibv_poll_cq(cq, BATCH, s->wc)) > 0; total += count)
		for (int i = 0; i < count; i++)
			MUST(s->wc[i].status == IBV_WC_SUCCESS);
	return total;
}

/* One queue's worth of calls, with the device's work before or after. Gives the time per entry. */
static double run_round(struct state *s, const struct row *row)
{
	int wrong = 0;

	if (row->stage == POLL_SENDS || row->stage == POLL_RECVS) {
		bool sends = row->stage == POLL_SENDS;

		post_all(s, sends ? s->qp : s->peer, sends ? s->peer : s->qp);
		MUST(drain(s, s->peer_cq) == DEPTH);
	}
	double start = now();
	for (unsigned calls = DEPTH / row->entries; calls; calls--)
		wrong |= row->call(s);
	double elapsed = now() - start;

	MUST(!wrong);
	if (row->stage == POST_SENDS || row->stage == POST_WRITES || row->stage == POST_RECVS) {
		post_all(s, row->stage == POST_RECVS ? s->peer : NULL, row->stage == POST_SENDS ? s->peer : NULL);
		MUST(drain(s, s->cq) == DEPTH);
		drain(s, s->peer_cq);
	}
	return elapsed / DEPTH;
}

/* The process's writable memory, whether it has been touched or not. */
static double data_bytes(void)
{
	FILE *status = MUST(fopen("/proc/self/statm", "r"));
	double pages;

	MUST(fscanf(status, "%*s %*s %*s %*s %*s %lf", &pages) == 1);
	fclose(status);
	return pages * getpagesize();
}

static void print_memory(struct state *s)
{
	enum { QPS = 1024 };

	set_up(s, rows, false);
	for (unsigned depth = 16; depth <= 1024; depth *= 8) {
		double before = data_bytes();

		for (int i = 0; i < QPS; i++)
			MUST(ibv_create_qp(s->peer->pd, &(struct ibv_qp_init_attr){
				.qp_type = IBV_QPT_RC, .send_cq = s->cq, .recv_cq = s->cq, .cap = { depth, depth, 1, 1, 0 } }));
		printf("QP of depth %u\t%d\t%.0f\n", depth, QPS, (data_bytes() - before) / QPS);
	}
}

int main(int argc, char **argv)
{
	static struct state state;
	static double times[MAX_ROUNDS];

	MUST(argc == 3);
	if (!strcmp(argv[1], "memory")) {
		print_memory(&state);
		return 0;
	}
	int rounds = atoi(argv[2]);
	MUST(rounds > 0 && rounds <= MAX_ROUNDS);
	for (const struct row *row = rows; row < rows + sizeof(rows) / sizeof(rows[0]); row++) {
		bool wanted = row->srq == !strcmp(argv[1], "srq");
		struct ibv_context *context = wanted ? set_up(&state, row, strcmp(argv[1], "default")) : NULL;

		if (!context)
			continue;
		run_round(&state, row);
		row_begins();
		for (int round = 0; round < rounds; round++)
			times[round] = run_round(&state, row);
		row_ends();
		print_row(row->name, times, rounds);
		ibv_close_device(context);
	}
	return 0;
}
