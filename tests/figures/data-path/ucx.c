/*
 * ucx ROUNDS: the rows of run_time/beside_ucx.rs through UCX's rc_mlx5 transport, on the simulator's
 * preload library. Two interfaces of one worker talk to each other.
 */
#include <uct/api/uct.h>

#include "harness.h"

#define OK(call) MUST((call) == UCS_OK)

enum { BUFFER = 512, HANDLER = 1 };

/* An application's own description of a request. */
struct job {
	uint8_t *bytes;
	size_t length;
	uct_mem_h memory;
	uint64_t remote_addr;
	uct_rkey_t rkey;
};

struct state {
	uct_iface_h ours, theirs;
	uct_ep_h ep, peer;
	struct job jobs[BATCH];
	size_t turn;
	uint64_t sink;
};

INLINE struct job *next_job(struct state *s)
{
	return &s->jobs[s->turn = (s->turn + 1) % BATCH];
}

INLINE uct_iov_t one_buffer(struct job *job)
{
	return (uct_iov_t){ .buffer = job->bytes, .length = job->length, .memh = job->memory, .count = 1 };
}

/* A short message's first 8 bytes are an argument of their own. */
INLINE ucs_status_t short_message(uct_ep_h ep, struct job *job)
{
	return uct_ep_am_short(ep, HANDLER, *(uint64_t *)job->bytes, job->bytes + 8, job->length - 8);
}

/* Only these are counted. Each gives 0 if the call did what was expected. */
#define MEASURED(name) static __attribute__((noipa)) int measured_##name(struct state *s)

MEASURED(short_put)
{
	struct job *job = next_job(s);

	return uct_ep_put_short(s->ep, job->bytes, job->length, job->remote_addr, job->rkey) != UCS_OK;
}

MEASURED(zero_copy_put)
{
	struct job *job = next_job(s);
	uct_iov_t buffer = one_buffer(job);

	return uct_ep_put_zcopy(s->ep, &buffer, 1, job->remote_addr, job->rkey, NULL) != UCS_INPROGRESS;
}

MEASURED(short_message)
{
	return short_message(s->ep, next_job(s)) != UCS_OK;
}

MEASURED(zero_copy_message)
{
	uct_iov_t buffer = one_buffer(next_job(s));

	return uct_ep_am_zcopy(s->ep, HANDLER, NULL, 0, &buffer, 1, 0, NULL) != UCS_INPROGRESS;
}

MEASURED(idle_progress)
{
	return uct_iface_progress(s->ours) != 0;
}

MEASURED(progress)
{
	return uct_iface_progress(s->ours) != 1;
}

static const struct row {
	const char *name;
	int (*call)(struct state *);
} rows[] = {
	{ "short put", measured_short_put },
	{ "zero-copy put", measured_zero_copy_put },
	{ "short message", measured_short_message },
	{ "zero-copy message", measured_zero_copy_message },
	{ "progress, idle", measured_idle_progress },
	{ "progress, one message", measured_progress },
};

static ucs_status_t add_length(void *sink, __attribute__((unused)) void *data, size_t length, __attribute__((unused)) unsigned flags)
{
	*(uint64_t *)sink += length;
	return UCS_OK;
}

static uct_component_h verbs_component(void)
{
	uct_component_h *components;
	unsigned count;

	OK(uct_query_components(&components, &count));
	for (;; components++) {
		uct_component_attr_t attr = { .field_mask = UCT_COMPONENT_ATTR_FIELD_NAME };

		MUST(count--);
		OK(uct_component_query(*components, &attr));
		if (!strcmp(attr.name, "ib"))
			return *components;
	}
}

static uct_ep_h open_endpoint(uct_md_h md, uct_worker_h worker, uct_iface_h *iface, uint64_t *sink)
{
	uct_iface_params_t params = { .field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE,
				      .open_mode = UCT_IFACE_OPEN_MODE_DEVICE,
				      .mode.device = { .tl_name = "rc_mlx5", .dev_name = "mlx5_0:1" } };
	uct_iface_config_t *config;
	uct_ep_h ep;

	OK(uct_md_iface_config_read(md, "rc_mlx5", NULL, NULL, &config));
	OK(uct_iface_open(md, worker, &params, config, iface));
	OK(uct_iface_set_am_handler(*iface, HANDLER, add_length, sink, 0));
	uct_iface_progress_enable(*iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
	OK(uct_ep_create(&(uct_ep_params_t){ .field_mask = UCT_EP_PARAM_FIELD_IFACE, .iface = *iface }, &ep));
	return ep;
}

static void connect_endpoint(uct_ep_h ep, uct_iface_h peer_iface, uct_ep_h peer)
{
	uint64_t device[32], endpoint[32];

	OK(uct_iface_get_device_address(peer_iface, (uct_device_addr_t *)device));
	OK(uct_ep_get_address(peer, (uct_ep_addr_t *)endpoint));
	OK(uct_ep_connect_to_ep(ep, (uct_device_addr_t *)device, (uct_ep_addr_t *)endpoint));
}

static void set_up(struct state *s)
{
	static uint8_t memory[(BATCH + 1) * BUFFER] __attribute__((aligned(4096)));
	uct_component_h component = verbs_component();
	ucs_async_context_t *async;
	uct_md_config_t *config;
	uct_rkey_bundle_t key;
	uint64_t packed[32];
	uct_worker_h worker;
	uct_mem_h region;
	uct_md_h md;

	OK(uct_md_config_read(component, NULL, NULL, &config));
	OK(uct_md_open(component, "mlx5_0", config, &md));
	OK(ucs_async_context_create(UCS_ASYNC_MODE_POLL, &async));
	OK(uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker));
	s->ep = open_endpoint(md, worker, &s->ours, &s->sink);
	s->peer = open_endpoint(md, worker, &s->theirs, &s->sink);
	connect_endpoint(s->ep, s->theirs, s->peer);
	connect_endpoint(s->peer, s->ours, s->ep);
	OK(uct_md_mem_reg(md, memory, sizeof(memory), UCT_MD_MEM_ACCESS_RMA, &region));
	OK(uct_md_mkey_pack(md, region, packed));
	OK(uct_rkey_unpack(component, packed, &key));
	for (size_t i = 0; i < BATCH; i++)
		s->jobs[i] = (struct job){ memory + i * BUFFER, 8 + i * (64 - 8) / (BATCH - 1), region,
					   (uintptr_t)memory + BATCH * BUFFER, key.rkey };
}

/* One queue's worth of calls, after all that the last round posted has completed. Gives the time per call. */
static double run_round(struct state *s, const struct row *row)
{
	int wrong = 0;

	verbs_sim_step();
	while (uct_iface_progress(s->ours) || uct_iface_progress(s->theirs))
		;
	for (int nth = 0; nth < DEPTH && row->call == measured_progress; nth++)
		OK(short_message(s->peer, &s->jobs[nth % BATCH]));
	verbs_sim_step();
	double start = now();
	for (int calls = DEPTH; calls; calls--)
		wrong |= row->call(s);
	double elapsed = now() - start;

	MUST(!wrong);
	return elapsed / DEPTH;
}

int main(int argc, char **argv)
{
	static struct state state;
	static double times[MAX_ROUNDS];

	MUST(argc == 2);
	int rounds = atoi(argv[1]);
	MUST(rounds > 0 && rounds <= MAX_ROUNDS);
	set_up(&state);
	for (const struct row *row = rows; row < rows + sizeof(rows) / sizeof(rows[0]); row++) {
		run_round(&state, row);
		row_begins();
		for (int round = 0; round < rounds; round++)
			times[round] = run_round(&state, row);
		row_ends();
		print_row(row->name, times, rounds);
	}
	return 0;
}
