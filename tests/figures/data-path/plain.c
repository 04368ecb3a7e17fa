/*
 * plain DEVICE ROUNDS: the rows of baseline.rs through plain.h, to have their instructions counted.
 * There is no device: the rings are plain memory, and this writes the completions itself.
 */
#include <stdio.h>

#include "plain.h"

enum { DEPTH = 256, BATCH = 16, SLOTS = 512 };
enum { NO_FIELDS, LEN, LEN_QPN_TS };

struct state {
	struct ibv_wc wc[BATCH];
	struct plain_request requests[BATCH];
	uint64_t sink;
	struct plain_cq cq;
	struct plain_qp qp;
};

INLINE int poll_and_sum(enum device device, struct state *s, int fields, unsigned max)
{
	struct plain_cqe e;
	uint64_t sum = 0;
	uint32_t ci = s->cq.ci, n;

	for (n = 0; n < max && plain_take(device, &s->cq, ci + n, &e); n++) {
		sum += e.wr_id;
		if (fields)
			sum += cqe_len(device, e.raw);
		if (fields == LEN_QPN_TS)
			sum += cqe_qpn(device, e.raw) + cqe_timestamp(device, e.raw);
	}
	plain_release(&s->cq, n);
	s->sink = sum;
	return n;
}

enum waiting { NOTHING, SENDS, RECVS };

/* A name, the entries of a call, what waits in the CQ, and the call on device D, which must give 0. */
#define ROWS(X) \
	X(send, "post_send SEND", 1, NOTHING, plain_post_send(D, &s->qp, F_SEND, s->requests, 1)) \
	X(copy, "post_send inline 32", 1, NOTHING, plain_post_send(D, &s->qp, F_SEND_INLINE32, s->requests, 1)) \
	X(write, "post_send WRITE", 1, NOTHING, plain_post_send(D, &s->qp, F_WRITE, s->requests, 1)) \
	X(chain, "post_send chain x16", BATCH, NOTHING, plain_post_send(D, &s->qp, F_SEND, s->requests, BATCH)) \
	X(recv, "post_recv", 1, NOTHING, plain_post_recv(&s->qp, s->requests)) \
	X(empty, "poll_cq empty", 1, NOTHING, plain_poll_cq(D, &s->cq, 1, s->wc)) \
	X(sent1, "poll_cq send x1", 1, SENDS, plain_poll_cq(D, &s->cq, 1, s->wc) - 1) \
	X(sent16, "poll_cq send x16", BATCH, SENDS, plain_poll_cq(D, &s->cq, BATCH, s->wc) - BATCH) \
	X(got1, "poll_cq recv x1", 1, RECVS, plain_poll_cq(D, &s->cq, 1, s->wc) - 1) \
	X(got16, "poll_cq recv x16", BATCH, RECVS, plain_poll_cq(D, &s->cq, BATCH, s->wc) - BATCH) \
	X(none0, "start_poll empty", 1, NOTHING, poll_and_sum(D, s, NO_FIELDS, 1)) \
	X(none_sent, "ex none send x16", BATCH, SENDS, poll_and_sum(D, s, NO_FIELDS, BATCH) - BATCH) \
	X(none1, "ex none recv x1", 1, RECVS, poll_and_sum(D, s, NO_FIELDS, 1) - 1) \
	X(none16, "ex none recv x16", BATCH, RECVS, poll_and_sum(D, s, NO_FIELDS, BATCH) - BATCH) \
	X(len1, "ex len recv x1", 1, RECVS, poll_and_sum(D, s, LEN, 1) - 1) \
	X(len16, "ex len recv x16", BATCH, RECVS, poll_and_sum(D, s, LEN, BATCH) - BATCH) \
	X(all1, "ex len+qpn+ts recv x1", 1, RECVS, poll_and_sum(D, s, LEN_QPN_TS, 1) - 1) \
	X(all16, "ex len+qpn+ts recv x16", BATCH, RECVS, poll_and_sum(D, s, LEN_QPN_TS, BATCH) - BATCH)

#define MEASURED(name, which, call) \
	static __attribute__((noipa)) int measured_##name(struct state *s) { const enum device D = which; (void)D; return call; }
#define FUNCTIONS(id, name, entries, waiting, call) MEASURED(id##4, MLX4, call) MEASURED(id##5, MLX5, call)
ROWS(FUNCTIONS)

#define ROW(id, name, entries, waiting, call) { name, entries, waiting, { measured_##id##4, measured_##id##5 } },
static const struct row {
	const char *name;
	unsigned entries;
	enum waiting waiting;
	int (*call[2])(struct state *);
} rows[] = { ROWS(ROW) };

/* Callgrind starts and ends a row's count at these. */
__attribute__((noipa)) void row_begins(void) {}
__attribute__((noipa)) void row_ends(void) {}

/* Empty queues, and a CQ that holds a round's worth of what is waiting. */
static void ready(struct state *s, enum device device, enum waiting waiting)
{
	static _Alignas(64) uint8_t sends[SLOTS * 64], receives[DEPTH * 16], completions[SLOTS * 64], uar[4096];
	static uint32_t records[4];
	const uint8_t last_bytes[2][3] = { { 0x80, 0x4a, 0x01 }, { 0xf0, 0x00, 0x20 } };

	s->qp = (struct plain_qp){ .uar = uar, .bf = uar + 0x800, .db = records, .headroom = 33,
				   .sq = { sends, .mask = SLOTS - 1, .max = DEPTH, .shift = 6 },
				   .rq = { receives, .mask = DEPTH - 1, .max = DEPTH, .shift = 4 } };
	s->cq = (struct plain_cq){ .buf = completions + (device == MLX4 ? 32 : 0), .db = records + 2,
				   .entries = SLOTS, .qps = { &s->qp } };
	for (int i = 0; i < SLOTS; i++)
		completions[i * 64 + 63] = last_bytes[device][i < DEPTH ? waiting : NOTHING];
	for (int i = 0; i < BATCH; i++)
		s->requests[i] = (struct plain_request){ .wr_id = i, .addr = (uintptr_t)receives, .len = 32 };
}

int main(int argc, char **argv)
{
	static struct state state;

	if (argc != 3)
		return 2;
	enum device device = strcmp(argv[1], "mlx4") ? MLX5 : MLX4;
	int rounds = atoi(argv[2]), wrong = 0;
	for (const struct row *row = rows; row < rows + sizeof(rows) / sizeof(rows[0]); row++) {
		row_begins();
		for (int round = 0; round < rounds; round++) {
			ready(&state, device, row->waiting);
			for (unsigned calls = DEPTH / row->entries; calls; calls--)
				wrong |= row->call[device](&state);
		}
		row_ends();
		printf("%s\t%d\t0\n", row->name, rounds * DEPTH);
	}
	return wrong != 0;
}
