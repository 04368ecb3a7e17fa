/* stock-caches MODE ROUNDS: the rows of caches.rs through libibverbs. MODE is as for stock.c. */
#include "harness.h"

enum { MOST_QPS = 4096, MESSAGE = 32 };

struct state {
	struct ibv_cq *cq;
	size_t count, turn;
	struct ibv_sge sge;
	uint32_t rkey;
	uint64_t sink;
	struct ibv_wc wc[BATCH];
	struct ibv_qp *qps[MOST_QPS];
};

INLINE int post(struct state *s)
{
	struct ibv_send_wr wr, *bad;

	wr.wr_id = 1, wr.next = NULL, wr.sg_list = &s->sge, wr.num_sge = 1;
	wr.opcode = IBV_WR_RDMA_WRITE, wr.send_flags = IBV_SEND_SIGNALED;
	wr.wr.rdma.remote_addr = s->sge.addr, wr.wr.rdma.rkey = s->rkey;
	return ibv_post_send(s->qps[s->turn = (s->turn + 37) & (s->count - 1)], &wr, &bad);
}

/* Only these are counted. Each gives 0 if the call did what was expected. */
static __attribute__((noipa)) int measured_post(struct state *s)
{
	return post(s);
}

static __attribute__((noipa)) int measured_poll(struct state *s)
{
	int count = ibv_poll_cq(s->cq, BATCH, s->wc);
	uint64_t sum = 0;

	for (int i = 0; i < count; i++)
		sum += s->wc[i].status ? 0 : s->wc[i].wr_id;
	s->sink = sum;
	return count - BATCH;
}

static void set_up(struct state *s, size_t count, bool single)
{
	static uint8_t memory[MESSAGE];
	struct ibv_context *context = MUST(ibv_open_device(MUST(MUST(ibv_get_device_list(NULL))[0])));
	struct ibv_pd *pd = MUST(ibv_alloc_pd(context));
	struct ibv_mr *mr = MUST(ibv_reg_mr(pd, memory, MESSAGE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));

	*s = (struct state){ .cq = create_cq(context, single), .count = count, .sge = { (uintptr_t)memory, MESSAGE, mr->lkey },
			     .rkey = mr->rkey };
	for (size_t i = 0; i < count; i++) {
		s->qps[i] = MUST(ibv_create_qp(pd, &(struct ibv_qp_init_attr){
			.qp_type = IBV_QPT_RC, .send_cq = s->cq, .recv_cq = s->cq, .cap = { count == 1 ? DEPTH : BATCH, 1, 1, 1, 0 } }));
		connect_to(s->qps[i], s->qps[i]);
	}
}

/* One queue's worth of calls. Gives the time per entry. */
static double run_round(struct state *s, bool polls)
{
	int wrong = 0;

	for (int nth = 0; nth < DEPTH && polls; nth++)
		MUST(!post(s));
	verbs_sim_step();
	while (!polls && ibv_poll_cq(s->cq, BATCH, s->wc))
		;
	double start = now();
	for (int calls = polls ? DEPTH / BATCH : DEPTH; calls; calls--)
		wrong |= polls ? measured_poll(s) : measured_post(s);
	double elapsed = now() - start;

	MUST(!wrong);
	return elapsed / DEPTH;
}

int main(int argc, char **argv)
{
	static const char *const names[] = { "post, 1 QP", "poll x16, 1 QP", "post, 4096 QPs", "poll x16, 4096 QPs" };
	static struct state state;
	static double times[MAX_ROUNDS];

	MUST(argc == 3);
	int rounds = atoi(argv[2]);
	MUST(rounds > 0 && rounds <= MAX_ROUNDS);
	for (int row = 0; row < 4; row++) {
		bool polls = row % 2;

		set_up(&state, row < 2 ? 1 : MOST_QPS, strcmp(argv[1], "default"));
		run_round(&state, polls);
		row_begins();
		for (int round = 0; round < rounds; round++)
			times[round] = run_round(&state, polls);
		row_ends();
		print_row(names[row], times, rounds);
		ibv_close_device(state.cq->context);
	}
	return 0;
}
