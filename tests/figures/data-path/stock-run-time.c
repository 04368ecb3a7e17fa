/*
 * stock-run-time MODE ROUNDS: the rows of run_time/mod.rs through libibverbs, on the simulator's preload
 * library. MODE is as for stock.c. A row that posts sends is run by ibv_post_send and by ibv_wr_*,
 * where the provider has each. MODE library is the default with ibv_post_send alone, which is how our
 * libibverbs provider calls it. With -DEFA it runs on SRD.
 */
#include "harness.h"

#ifdef EFA
#include <infiniband/efadv.h>
enum { ON_EFA = true, MAX_INLINE = 32, MAX_SGES = 2 };
#else
enum { ON_EFA = false, MAX_INLINE = 64, MAX_SGES = 4 };
#endif
enum { BUFFER = 512 };

/* An application's own description of a request. */
struct job {
	uint64_t id;
	enum { WRITE, READ, SEND } verb;
	bool is_inline, signaled;
	struct ibv_sge sge;
	uint64_t remote_addr;
	uint32_t rkey;
	size_t list_len;
};

struct connection {
	struct ibv_qp *qp, *peer;
	struct ibv_qp_ex *qp_ex;
	uint32_t peer_number;
	struct ibv_sge inbox;
};

/* Reached through a pointer, as an application's queues would be. */
struct state {
	struct connection connections[BATCH];
	struct ibv_cq *send_cq, *recv_cq, *peer_cq;
	struct ibv_ah *ah;
	struct ibv_srq *srq;
	struct job jobs[BATCH];
	size_t job_count, turn;
	struct ibv_send_wr stored[BATCH], chain[BATCH], built[BATCH];
	struct ibv_sge lists[MAX_SGES];
	struct ibv_wc wc[BATCH];
	uint64_t sink;
	bool has_posted;
};

INLINE size_t next_turn(struct state *s)
{
	return s->turn = (s->turn + 1) % BATCH;
}

/* One signaled send, by either interface. */
INLINE int send_one(struct state *s, struct connection *c, bool builder, uint64_t id, struct ibv_sge *sges, size_t count, bool copy)
{
	struct ibv_send_wr wr, *bad;

	if (builder) {
		ibv_wr_start(c->qp_ex);
		c->qp_ex->wr_id = id;
		c->qp_ex->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_send(c->qp_ex);
		if (copy)
			ibv_wr_set_inline_data(c->qp_ex, (void *)sges->addr, sges->length);
		else if (count == 1)
			ibv_wr_set_sge(c->qp_ex, sges->lkey, sges->addr, sges->length);
		else
			ibv_wr_set_sge_list(c->qp_ex, count, sges);
		if (ON_EFA)
			ibv_wr_set_ud_addr(c->qp_ex, s->ah, c->peer_number, QKEY);
		return ibv_wr_complete(c->qp_ex);
	}
	wr.wr_id = id, wr.next = NULL, wr.sg_list = sges, wr.num_sge = count, wr.opcode = IBV_WR_SEND;
	wr.send_flags = IBV_SEND_SIGNALED | (copy ? IBV_SEND_INLINE : 0);
	if (ON_EFA)
		wr.wr.ud.ah = s->ah, wr.wr.ud.remote_qpn = c->peer_number, wr.wr.ud.remote_qkey = QKEY;
	return ibv_post_send(c->qp, &wr, &bad);
}

INLINE int receive(struct ibv_qp *qp, uint64_t id, struct ibv_sge *sges, size_t count)
{
	struct ibv_recv_wr wr = { .wr_id = id, .sg_list = sges, .num_sge = count }, *bad;

	return ibv_post_recv(qp, &wr, &bad);
}

INLINE int mixed_batch(struct state *s, bool builder)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND };
	struct connection *c = s->connections;
	struct ibv_qp_ex *qp = c->qp_ex;
	struct ibv_send_wr *wr = s->built, *bad;

	if (builder)
		ibv_wr_start(qp);
	for (struct job *job = s->jobs, *end = job + s->job_count; job < end; job++, wr++) {
		if (!builder) {
			wr->wr_id = job->id, wr->next = wr + 1, wr->sg_list = &job->sge, wr->num_sge = 1;
			wr->opcode = opcodes[job->verb];
			wr->send_flags = (job->signaled ? IBV_SEND_SIGNALED : 0) | (job->is_inline ? IBV_SEND_INLINE : 0);
			wr->wr.rdma.remote_addr = job->remote_addr, wr->wr.rdma.rkey = job->rkey;
			continue;
		}
		qp->wr_id = job->id;
		qp->wr_flags = job->signaled ? IBV_SEND_SIGNALED : 0;
		if (job->verb == WRITE)
			ibv_wr_rdma_write(qp, job->rkey, job->remote_addr);
		else if (job->verb == READ)
			ibv_wr_rdma_read(qp, job->rkey, job->remote_addr);
		else
			ibv_wr_send(qp);
		if (job->is_inline)
			ibv_wr_set_inline_data(qp, (void *)job->sge.addr, job->sge.length);
		else
			ibv_wr_set_sge(qp, job->sge.lkey, job->sge.addr, job->sge.length);
		if (ON_EFA)
			ibv_wr_set_ud_addr(qp, s->ah, c->peer_number, QKEY);
	}
	if (builder)
		return ibv_wr_complete(qp);
	wr[-1].next = NULL;
	return ibv_post_send(c->qp, s->built, &bad);
}

/* Posts a list of stored requests, of which the builder must ask what each is. */
INLINE int post_stored(struct state *s, bool builder, bool addressed, struct ibv_send_wr *wr)
{
	struct ibv_qp_ex *qp = s->connections->qp_ex;
	struct ibv_send_wr *bad;

	if (!builder)
		return ibv_post_send(s->connections->qp, wr, &bad);
	ibv_wr_start(qp);
	for (; wr; wr = wr->next) {
		qp->wr_id = wr->wr_id;
		qp->wr_flags = wr->send_flags;
		if (wr->opcode == IBV_WR_SEND)
			ibv_wr_send(qp);
		else if (wr->opcode == IBV_WR_RDMA_WRITE)
			ibv_wr_rdma_write(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
		else
			ibv_wr_rdma_read(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
		if (addressed)
			ibv_wr_set_ud_addr(qp, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
		if (wr->send_flags & IBV_SEND_INLINE)
			ibv_wr_set_inline_data(qp, (void *)wr->sg_list->addr, wr->sg_list->length);
		else if (wr->num_sge == 1)
			ibv_wr_set_sge(qp, wr->sg_list->lkey, wr->sg_list->addr, wr->sg_list->length);
		else
			ibv_wr_set_sge_list(qp, wr->num_sge, wr->sg_list);
	}
	return ibv_wr_complete(qp);
}

INLINE int inline_send(struct state *s, bool builder)
{
	struct job *job = &s->jobs[next_turn(s)];

	return send_one(s, s->connections, builder, job->id, &job->sge, 1, true);
}

INLINE int list_send(struct state *s, bool builder)
{
	struct job *job = &s->jobs[next_turn(s)];

	return send_one(s, s->connections, builder, job->id, s->lists, job->list_len, false);
}

INLINE int stored_send(struct state *s, bool builder)
{
	return post_stored(s, builder, ON_EFA, &s->stored[next_turn(s)]);
}

INLINE int stored_datagram(struct state *s, bool builder)
{
	return post_stored(s, builder, true, &s->stored[next_turn(s)]);
}

INLINE int stored_chain(struct state *s, bool builder)
{
	return post_stored(s, builder, ON_EFA, s->chain);
}

INLINE int echo(struct state *s, bool builder)
{
	int count = ibv_poll_cq(s->recv_cq, s->job_count, s->wc), wrong = count - BATCH;

	for (struct ibv_wc *wc = s->wc; wc < s->wc + count; wc++) {
		struct connection *c = &s->connections[wc->wr_id % BATCH];
		struct ibv_sge answer = { c->inbox.addr, wc->byte_len, c->inbox.lkey };

		if (wc->status)
			return -1;
		wrong |= send_one(s, c, builder, wc->wr_id, &answer, 1, false);
		wrong |= receive(c->qp, wc->wr_id, &c->inbox, 1);
	}
	return wrong;
}

/* Only these are counted. Each gives 0 if the call did what was expected. */
#define MEASURED(name) static __attribute__((noipa)) int measured_##name(struct state *s)
#define BOTH_WAYS(name) MEASURED(name) { return name(s, false); } MEASURED(wr_##name) { return name(s, true); }
BOTH_WAYS(mixed_batch)
BOTH_WAYS(inline_send)
BOTH_WAYS(list_send)
BOTH_WAYS(stored_send)
BOTH_WAYS(stored_datagram)
BOTH_WAYS(stored_chain)
BOTH_WAYS(echo)

MEASURED(list_receive)
{
	struct job *job = &s->jobs[next_turn(s)];

	return receive(s->connections->qp, job->id, s->lists, job->list_len);
}

MEASURED(shared_receive)
{
	struct job *job = &s->jobs[next_turn(s)];
	struct ibv_recv_wr wr = { .wr_id = job->id, .sg_list = s->lists, .num_sge = job->list_len }, *bad;

	return ibv_post_srq_recv(s->srq, &wr, &bad);
}

MEASURED(read_arrivals)
{
	int count = ibv_poll_cq(s->recv_cq, s->job_count, s->wc);
	uint64_t sum = 0;

	for (struct ibv_wc *wc = s->wc; wc < s->wc + count; wc++)
		if (!wc->status)
			sum += wc->wr_id + wc->opcode + wc->byte_len + wc->qp_num +
			       (wc->wc_flags & IBV_WC_WITH_IMM ? be32toh(wc->imm_data) : 0);
	s->sink = sum;
	return count - BATCH;
}

static const struct row {
	const char *name;
	unsigned entries;
	enum work { SENDS, RECEIVES, ARRIVALS, ECHOES } work;
	/* By ibv_post_send, and by the builder. */
	int (*calls[2])(struct state *);
	bool ud, shared;
} rows[] = {
	/* efa reads only through the builder. */
	{ "mixed batch x16", BATCH, SENDS, { ON_EFA ? NULL : measured_mixed_batch, measured_wr_mixed_batch } },
	{ "inline send", 1, SENDS, { measured_inline_send, measured_wr_inline_send } },
	{ "echo x16", BATCH, ECHOES, { measured_echo, measured_wr_echo } },
	{ "stored chain x16", BATCH, SENDS, { measured_stored_chain, measured_wr_stored_chain } },
	{ "stored send", 1, SENDS, { measured_stored_send, measured_wr_stored_send } },
	{ "send of a list", 1, SENDS, { measured_list_send, measured_wr_list_send } },
	{ "receive of a list", 1, RECEIVES, { measured_list_receive } },
	{ "poll and read x16", BATCH, ARRIVALS, { measured_read_arrivals } },
	{ "SRQ receive of a list", 1, RECEIVES, { ON_EFA ? NULL : measured_shared_receive }, .shared = true },
	{ "stored UD send", 1, SENDS, { measured_stored_datagram, measured_wr_stored_datagram }, .ud = true },
};

/* Gives nothing if the provider has no builder. */
static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_cq *send_cq, struct ibv_cq *recv_cq, struct ibv_srq *srq,
				bool ud, bool builder)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = ON_EFA ? IBV_QPT_DRIVER : ud ? IBV_QPT_UD : IBV_QPT_RC, .send_cq = send_cq, .recv_cq = recv_cq, .pd = pd,
		.srq = srq, .cap = { DEPTH, DEPTH, MAX_SGES, MAX_SGES, MAX_INLINE },
		.comp_mask = IBV_QP_INIT_ATTR_PD | (builder ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.send_ops_flags = IBV_QP_EX_WITH_SEND | (ud ? 0 : IBV_QP_EX_WITH_RDMA_READ) |
				  (ud || ON_EFA ? 0 : IBV_QP_EX_WITH_RDMA_WRITE) };
#ifdef EFA
	struct efadv_qp_init_attr srd = { .driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD };

	return MUST(efadv_create_qp_ex(pd->context, &attr, &srd, sizeof(srd)));
#else
	return ibv_create_qp_ex(pd->context, &attr);
#endif
}

static void make_jobs(struct state *s, struct ibv_mr *mr, bool addressed)
{
	static const char verbs[] = "WRSWSWRSWWSRSWRS";
	uint64_t base = (uintptr_t)mr->addr;

	s->job_count = BATCH;
	for (size_t i = 0; i < BATCH; i++) {
		struct job *job = &s->jobs[i];

		*job = (struct job){
			.id = i, .verb = verbs[i] == 'S' ? SEND : verbs[i] == 'R' || ON_EFA ? READ : WRITE,
			.signaled = ON_EFA || i % 4 == 3, .remote_addr = base + BATCH * BUFFER, .rkey = mr->rkey,
			.sge = { base + i * BUFFER, 8 + i * (MAX_INLINE - 8) / (BATCH - 1), mr->lkey }, .list_len = 1 + i % MAX_SGES };
		job->is_inline = job->verb != READ && i % 5 == 0;
		s->stored[i] = (struct ibv_send_wr){
			.wr_id = i, .sg_list = &job->sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED,
			.wr.ud = { addressed ? s->ah : NULL, s->connections->peer_number, QKEY } };
		s->chain[i] = s->stored[i];
		s->chain[i].next = i + 1 < BATCH ? &s->chain[i + 1] : NULL;
	}
	for (size_t i = 0; i < MAX_SGES; i++)
		s->lists[i] = (struct ibv_sge){ base + i * BUFFER, 64, mr->lkey };
}

/* Says whether the provider has what the row needs. */
static bool set_up(struct state *s, struct ibv_context *context, const struct row *row, bool single, bool builder)
{
	static uint8_t memory[(BATCH + 1) * BUFFER] __attribute__((aligned(4096)));
	struct ibv_pd *pd = MUST(ibv_alloc_pd(context)), *domain = pd;
	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | (ON_EFA ? 0 : IBV_ACCESS_REMOTE_WRITE);
	struct ibv_mr *mr = MUST(ibv_reg_mr(pd, memory, sizeof(memory), access));
	struct ibv_td *td = single ? ibv_alloc_td(context, &(struct ibv_td_init_attr){}) : NULL;
	struct ibv_port_attr port;

	if (td)
		domain = MUST(ibv_alloc_parent_domain(context, &(struct ibv_parent_domain_init_attr){ .pd = pd, .td = td }));
	MUST(!ibv_query_port(context, 1, &port));
	struct ibv_ah_attr route = { .dlid = port.lid, .is_global = ON_EFA, .port_num = 1 };
	MUST(!ibv_query_gid(context, 1, 0, &route.grh.dgid));
	*s = (struct state){ .send_cq = create_cq(context, single), .recv_cq = create_cq(context, single),
			     .peer_cq = create_cq(context, single), .ah = MUST(ibv_create_ah(pd, &route)) };
	if (row->shared)
		s->srq = MUST(ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { DEPTH, MAX_SGES, 0 } }));
	for (size_t i = 0; i < BATCH; i++) {
		struct connection *c = &s->connections[i];

		c->qp = create_qp(domain, s->send_cq, s->recv_cq, s->srq, row->ud, builder);
		if (!c->qp && builder)
			return false;
		c->qp_ex = ibv_qp_to_qp_ex(MUST(c->qp));
		c->peer = MUST(create_qp(pd, s->peer_cq, s->peer_cq, NULL, row->ud, false));
		c->peer_number = c->peer->qp_num;
		c->inbox = (struct ibv_sge){ (uintptr_t)memory + i * BUFFER, BUFFER, mr->lkey };
		if (ON_EFA || row->ud)
			activate(c->qp), activate(c->peer);
		else
			connect_to(c->qp, c->peer), connect_to(c->peer, c->qp);
		for (int posted = 0; posted < DEPTH; posted++)
			MUST(!receive(c->peer, i, &c->inbox, 1) && (row->work != ECHOES || !receive(c->qp, i, &c->inbox, 1)));
	}
	make_jobs(s, mr, ON_EFA || row->ud);
	return true;
}

/* Lets the device work, and counts what completes. The peers' receives are posted again. */
static int drain(struct state *s, struct ibv_cq *cq)
{
	int total = 0;

	verbs_sim_step();
	for (struct ibv_wc wc; ibv_poll_cq(cq, 1, &wc) == 1; total++) {
		MUST(wc.status == IBV_WC_SUCCESS);
		if (cq == s->peer_cq && wc.opcode & IBV_WC_RECV)
			MUST(!receive(s->connections[wc.wr_id].peer, wc.wr_id, &s->connections[wc.wr_id].inbox, 1));
	}
	return total;
}

/* Completes what the last round posted, and makes what the next one polls. */
static void ready(struct state *s, enum work work)
{
	bool has_posted = s->has_posted;

	s->has_posted = true;
	MUST((drain(s, s->send_cq) > 0) == (has_posted && (work == SENDS || work == ECHOES)));
	drain(s, s->peer_cq);
	if (work == SENDS || (work == RECEIVES && !has_posted))
		return;
	for (int nth = 0; nth < DEPTH; nth++) {
		struct connection *c = &s->connections[work == ECHOES ? nth % BATCH : 0];
		struct connection back = { .qp = c->peer, .peer_number = c->qp->qp_num };

		MUST(work != ARRIVALS || !receive(c->qp, 0, &c->inbox, 1));
		MUST(!send_one(s, &back, false, 0, &s->jobs[nth % BATCH].sge, 1, false));
	}
	MUST(work != RECEIVES || drain(s, s->recv_cq) == DEPTH);
	drain(s, s->peer_cq);
}

/* One queue's worth of calls. Gives the time per entry. */
static double run_round(struct state *s, const struct row *row, int (*call)(struct state *))
{
	int wrong = 0;

	ready(s, row->work);
	double start = now();
	for (unsigned calls = DEPTH / row->entries; calls; calls--)
		wrong |= call(s);
	double elapsed = now() - start;

	MUST(!wrong);
	return elapsed / DEPTH;
}

int main(int argc, char **argv)
{
	static struct state state;
	static double times[MAX_ROUNDS];

	MUST(argc == 3);
	bool is_library = !strcmp(argv[1], "library");
	int rounds = atoi(argv[2]);
	MUST(rounds > 0 && rounds <= MAX_ROUNDS);
	for (const struct row *row = rows; row < rows + sizeof(rows) / sizeof(rows[0]); row++) {
		for (int builder = 0; builder < (is_library ? 1 : 2) && !(row->ud && ON_EFA); builder++) {
			struct ibv_context *context = MUST(ibv_open_device(MUST(MUST(ibv_get_device_list(NULL))[0])));

			if (row->calls[builder] && set_up(&state, context, row, !strcmp(argv[1], "single"), builder)) {
				run_round(&state, row, row->calls[builder]);
				row_begins();
				for (int round = 0; round < rounds; round++)
					times[round] = run_round(&state, row, row->calls[builder]);
				row_ends();
				print_row(row->name, times, rounds);
			}
			ibv_close_device(context);
		}
	}
	return 0;
}
