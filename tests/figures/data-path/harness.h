/* What the programs that measure libibverbs share. */
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

void verbs_sim_step(void);

enum { DEPTH = 256, BATCH = 16, MAX_ROUNDS = 1000, QKEY = 7 };

#define INLINE static inline __attribute__((always_inline))
#define MUST(x) ({ __auto_type v_ = (x); if (!v_) { fprintf(stderr, "line %d: %s\n", __LINE__, #x); exit(1); } v_; })

/* Callgrind starts and ends a row's count at these. */
__attribute__((noipa)) void row_begins(void) {}
__attribute__((noipa)) void row_ends(void) {}

static inline double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

static inline int ascending(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Prints a row's name, the entries handled, and the median nanoseconds per entry. */
static inline void print_row(const char *name, double *times, int rounds)
{
	qsort(times, rounds, sizeof(times[0]), ascending);
	printf("%s\t%d\t%.3f\n", name, rounds * DEPTH, times[rounds / 2]);
}

static inline void connect_to(struct ibv_qp *qp, struct ibv_qp *peer)
{
	struct ibv_port_attr port;

	MUST(!ibv_query_port(qp->context, 1, &port));
	struct ibv_qp_attr attr = { .port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
				    .path_mtu = port.active_mtu, .max_rd_atomic = 16, .max_dest_rd_atomic = 16,
				    .dest_qp_num = peer->qp_num, .ah_attr = { .dlid = port.lid, .port_num = 1 },
				    .timeout = 14, .retry_cnt = 7, .rnr_retry = 7 };
	const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY,
	};
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]));
}

/* Makes a datagram QP ready to send. */
static inline struct ibv_qp *activate(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .port_num = 1, .qkey = QKEY };
	const int masks[] = { [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, [IBV_QPS_RTS] = IBV_QP_SQ_PSN };

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]));
	return qp;
}

static inline struct ibv_cq *create_cq(struct ibv_context *context, bool single)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = 4 * DEPTH, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
					    .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED };

	return single ? ibv_cq_ex_to_cq(MUST(ibv_create_cq_ex(context, &attr))) : MUST(ibv_create_cq(context, attr.cqe, NULL, NULL, 0));
}
