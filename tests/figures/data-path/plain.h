/*
 * A data path in plain C that gives the same bytes as the stock providers, on x86-64.
 * Kept: the queue-full check, the ids, finding the QP, owner and opcode checks, doorbells, fences.
 * Dropped: locks, dispatch, WQEs longer than 64 bytes, and all that is rare.
 */
#include <endian.h>
#include <immintrin.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define RARE(x) __builtin_expect(!!(x), 0)
#define COMPILER_FENCE() asm volatile("" ::: "memory")

INLINE void put32(void *p, uint32_t v) { v = htobe32(v); memcpy(p, &v, 4); }
INLINE void put64(void *p, uint64_t v) { v = htobe64(v); memcpy(p, &v, 8); }
INLINE uint16_t get16(const void *p) { uint16_t v; memcpy(&v, p, 2); return be16toh(v); }
INLINE uint32_t get32(const void *p) { uint32_t v; memcpy(&v, p, 4); return be32toh(v); }
INLINE uint64_t get64(const void *p) { uint64_t v; memcpy(&v, p, 8); return be64toh(v); }

enum device { MLX4, MLX5 };
enum { PLAIN_MAX_DEPTH = 2048, PLAIN_MAX_QPS = 512, BF_HALF = 256 };
enum plain_op { F_SEND, F_SEND_INLINE32, F_WRITE };

struct plain_request { uint64_t wr_id, addr, raddr; uint32_t len, lkey, rkey; };

struct plain_ring {
	uint8_t *buf;
	uint32_t head, tail, mask, max, shift;
	uint64_t wr_id[PLAIN_MAX_DEPTH];
};

struct plain_qp {
	uint8_t *uar, *bf;
	uint32_t *db;
	uint32_t qpn_be, bf_offset, headroom; /* qpn_be: QPN << 8, big-endian */
	struct plain_ring sq, rq;
};

struct plain_cq {
	uint8_t *buf; /* at the meaningful part of the first 64-byte entry */
	uint32_t *db, ci, entries;
	struct plain_qp *qps[PLAIN_MAX_QPS];
};

INLINE void put_pointer(uint8_t *seg, const struct plain_request *r)
{
	put32(seg + 4, r->lkey);
	put64(seg + 8, r->addr);
	COMPILER_FENCE(); /* mlx4: the length makes the segment valid */
	put32(seg, r->len);
}

/* What follows the 16-byte control segment is alike on both devices. Returns 16-byte units. */
INLINE unsigned put_segments(uint8_t *wqe, enum plain_op op, const struct plain_request *r)
{
	switch (op) {
	case F_SEND:
		put_pointer(wqe + 16, r);
		return 2;
	case F_WRITE:
		put64(wqe + 16, r->raddr);
		put64(wqe + 24, (uint64_t)r->rkey << 32);
		put_pointer(wqe + 32, r);
		return 3;
	default:
		memcpy(wqe + 20, (void *)r->addr, 32);
		COMPILER_FENCE();
		put32(wqe + 16, 0x80000000 | 32);
		return 4;
	}
}

INLINE void blueflame_copy(struct plain_qp *q, const uint8_t *wqe)
{
	volatile uint64_t *to = (uint64_t *)(q->bf + q->bf_offset);

	asm("" : "+r"(to)); /* or gcc recomputes the address for every store */
#pragma GCC unroll 8
	for (int i = 0; i < 8; i++)
		to[i] = ((const uint64_t *)wqe)[i];
}

INLINE void mlx5_plain_send(struct plain_qp *q, enum plain_op op, const struct plain_request *r, unsigned n)
{
	uint32_t head = q->sq.head, mask = q->sq.mask, qpn_be = q->qpn_be;
	uint8_t *ring = q->sq.buf, *wqe = NULL;

	for (unsigned i = 0; i < n; i++, head++) {
		wqe = ring + (size_t)(head & mask) * 64;
		q->sq.wr_id[head & mask] = r[i].wr_id;
		*(uint32_t *)(wqe + 4) = qpn_be | htobe32(put_segments(wqe, op, &r[i]));
		put32(wqe, (head & 0xffff) << 8 | (op == F_WRITE ? 0x08 : 0x0a));
		put64(wqe + 8, 0x08ull << 32); /* signaled, no immediate */
	}
	q->sq.head = head;
	COMPILER_FENCE();
	q->db[1] = htobe32(head & 0xffff);
	_mm_sfence();
	if (n == 1)
		blueflame_copy(q, wqe);
	else
		*(volatile uint64_t *)(q->bf + q->bf_offset) = *(uint64_t *)wqe;
	_mm_sfence();
	q->bf_offset ^= BF_HALF;
}

INLINE void mlx4_plain_send(struct plain_qp *q, enum plain_op op, const struct plain_request *r, unsigned n)
{
	uint32_t head = q->sq.head, mask = q->sq.mask, shift = q->sq.shift, headroom = q->headroom;
	bool blueflame = n == 1 && op == F_SEND_INLINE32;
	uint8_t *ring = q->sq.buf, *wqe = NULL;

	for (unsigned i = 0; i < n; i++, head++) {
		wqe = ring + ((head & mask) << shift);
		q->sq.wr_id[head & mask] = r[i].wr_id;
		put64(wqe + 8, 0x0cull << 32); /* signaled, no immediate */
		wqe[7] = put_segments(wqe, op, &r[i]);
		if (blueflame)
			*(uint32_t *)(wqe + 4) |= q->qpn_be;
		COMPILER_FENCE();
		put32(wqe, (head & (mask + 1) ? 0x80000000 : 0) | (op == F_WRITE ? 0x08 : 0x0a) |
				   (blueflame ? (head & 0xffff) << 8 : 0));

		uint8_t *ahead = ring + (((head + headroom) & mask) << shift);
		for (unsigned at = 64; RARE(at < (ahead[7] & 0x3fu) * 16); at += 64)
			put32(ahead + at, ~0u);
	}
	q->sq.head = head;
	COMPILER_FENCE();
	if (blueflame) {
		_mm_sfence();
		blueflame_copy(q, wqe);
		_mm_sfence();
		q->bf_offset ^= BF_HALF;
	} else {
		*(volatile uint32_t *)(q->uar + 0x14) = q->qpn_be;
	}
}

INLINE int plain_post_send(enum device kind, struct plain_qp *q, enum plain_op op,
			   const struct plain_request *r, unsigned n)
{
	if (RARE(q->sq.head - q->sq.tail + n > q->sq.max))
		return -1;
	if (kind == MLX4)
		mlx4_plain_send(q, op, r, n);
	else
		mlx5_plain_send(q, op, r, n);
	return 0;
}

INLINE int plain_post_recv(struct plain_qp *q, const struct plain_request *r)
{
	uint32_t head = q->rq.head, slot = head & q->rq.mask;

	if (RARE(head - q->rq.tail >= q->rq.max))
		return -1;
	q->rq.wr_id[slot] = r->wr_id;
	q->rq.head = head + 1;
	put_pointer(q->rq.buf + (size_t)slot * 16, r);
	COMPILER_FENCE();
	q->db[0] = htobe32((head + 1) & 0xffff);
	return 0;
}

struct plain_cqe { const uint8_t *raw; uint64_t wr_id; bool is_send; };

/* Take the CQE at consumer index ci, if there is one, and retire its WQE. */
INLINE bool plain_take(enum device kind, struct plain_cq *cq, uint32_t ci, struct plain_cqe *e)
{
	bool mlx4 = kind == MLX4;
	const uint8_t *raw = cq->buf + (size_t)(ci & (cq->entries - 1)) * 64;
	uint8_t last = *(volatile uint8_t *)(raw + (mlx4 ? 31 : 63));
	bool lap = ci & cq->entries;

	if (mlx4 ? last >> 7 != lap : (last & 1) != lap || last >= 0xf0)
		return false;
	_mm_lfence();
	COMPILER_FENCE();

	struct plain_qp *q = cq->qps[get32(raw + (mlx4 ? 0 : 32)) % PLAIN_MAX_QPS];
	uint8_t what = last & (mlx4 ? 0x7f : 0xfe);

	if (RARE(!q))
		abort();
	e->raw = raw;
	if (what == (mlx4 ? 0x01 : 0x20)) {
		e->is_send = false;
		e->wr_id = q->rq.wr_id[q->rq.tail++ & q->rq.mask];
	} else if (mlx4 ? (what | 2) == 0x4a : what == 0) {
		uint16_t index = get16(raw + (mlx4 ? 24 : 60));

		e->is_send = true;
		e->wr_id = q->sq.wr_id[index & q->sq.mask];
		q->sq.tail += (uint16_t)(index - q->sq.tail) + 1;
	} else {
		abort();
	}
	return true;
}

INLINE void plain_release(struct plain_cq *cq, unsigned n)
{
	if (n)
		*cq->db = htobe32((cq->ci += n) & 0xffffff);
}

INLINE uint32_t cqe_len(enum device k, const uint8_t *c) { return get32(c + (k == MLX4 ? 20 : 44)); }
INLINE uint32_t cqe_qpn(enum device k, const uint8_t *c) { return get32(c + (k == MLX4 ? 0 : 56)) & 0xffffff; }
INLINE uint64_t cqe_timestamp(enum device k, const uint8_t *c)
{
	return k == MLX4 ? (uint64_t)get32(c + 12) << 16 | get16(c + 29) : get64(c + 48);
}

INLINE int plain_poll_cq(enum device kind, struct plain_cq *cq, unsigned max, struct ibv_wc *wc)
{
	bool mlx4 = kind == MLX4;
	struct plain_cqe e;
	uint32_t ci = cq->ci, n;

	for (n = 0; n < max && plain_take(kind, cq, ci + n, &e); n++, wc++) {
		wc->wr_id = e.wr_id;
		wc->status = IBV_WC_SUCCESS;
		wc->qp_num = cqe_qpn(kind, e.raw);
		if (e.is_send) {
			wc->opcode = (mlx4 ? e.raw[31] & 0x1f : e.raw[56]) == 0x08 ? IBV_WC_RDMA_WRITE : IBV_WC_SEND;
			wc->wc_flags = 0;
			continue;
		}
		uint32_t source = get32(e.raw + (mlx4 ? 8 : 24));

		wc->opcode = IBV_WC_RECV;
		wc->byte_len = cqe_len(kind, e.raw);
		wc->src_qp = source & 0xffffff;
		wc->wc_flags = source & (mlx4 ? 0x80000000 : 0x30000000) ? IBV_WC_GRH : 0;
		wc->slid = get16(e.raw + (mlx4 ? 14 : 22));
		wc->sl = mlx4 ? e.raw[12] >> 4 : source >> 24 & 0xf;
		wc->dlid_path_bits = e.raw[mlx4 ? 8 : 17] & 0x7f;
		wc->pkey_index = mlx4 ? e.raw[7] & 0x7f : get16(e.raw + 38);
	}
	plain_release(cq, n);
	return n;
}
