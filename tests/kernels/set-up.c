/* The peer of `servers::sets_connections_up`: the same connections through librdmacm, made in the
 * cheapest way that it has, on one blocking channel with one PD and one CQ. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), _exit(1)))

static struct rdma_event_channel *channel;

static struct rdma_cm_id *await(enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	MUST(!rdma_get_cm_event(channel, &event) && event->event == type);
	struct rdma_cm_id *id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

static void give_qp(struct rdma_cm_id *id)
{
	static struct ibv_pd *pd;
	static struct ibv_cq *cq;
	if (!pd)
		MUST((pd = ibv_alloc_pd(id->verbs)) && (cq = ibv_create_cq(id->verbs, 64, NULL, NULL, 0)));
	struct ibv_qp_init_attr attr = {.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = {1, 1, 1, 1}};
	MUST(!rdma_create_qp(id, pd, &attr));
}

int main(void)
{
	struct sockaddr_in address = {AF_INET, htons(atoi(getenv("PORT"))), {inet_addr(getenv("IP"))}};
	struct rdma_conn_param params = {.responder_resources = 4, .initiator_depth = 4, .retry_count = 7};
	int is_server = !strcmp(getenv("ROLE"), "server");
	struct rdma_cm_id *id;

	MUST(channel = rdma_create_event_channel());
	if (is_server) {
		MUST(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
		MUST(!rdma_bind_addr(id, (struct sockaddr *)&address) && !rdma_listen(id, 0));
		MUST(creat("listening", 0644) >= 0);
	}
	for (int left = atoi(getenv("COUNT")); left > 0; left--) {
		if (is_server) {
			give_qp(id = await(RDMA_CM_EVENT_CONNECT_REQUEST));
			MUST(!rdma_accept(id, &params));
		} else {
			MUST(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
			MUST(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 20000));
			MUST(!rdma_resolve_route(await(RDMA_CM_EVENT_ADDR_RESOLVED), 20000));
			give_qp(await(RDMA_CM_EVENT_ROUTE_RESOLVED));
			MUST(!rdma_connect(id, &params));
		}
		await(RDMA_CM_EVENT_ESTABLISHED);
	}
	_exit(0);
}
