// SPDX-License-Identifier: GPL-2.0
/*
 * verbs-peer LOCAL REMOTE: an RDMA client that sends whatever it is told to the RDS listener at
 * REMOTE. Each line of input is a command, and gets one line in answer. src/hostile.rs drives it.
 *
 *   connect HEX    request a link with that private data: "up HEX" or "rejected"
 *   send HEX N     send those bytes and N zeroes
 *   immediate      an empty RDMA write with immediate data
 *   receive        the next frame: "LENGTH HEX" with its first 48 bytes
 *   read KEY ADDR  start an RDMA read of 1 MiB: "reading" once its first byte has come
 *   count C        wait for its end, and count its bytes that are C
 *   closed         wait until the other side has closed the link
 *   close          close the link
 */

#include <arpa/inet.h>
#include <err.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define RDS_PORT	18634
#define HEADER_LEN	48
#define RECEIVES	16
#define FRAME_LEN	8192
#define READ_LEN	(1 << 20)
#define RESOLVE_MS	30000

static struct sockaddr_in local, remote;
static struct rdma_cm_id *id;
static struct ibv_mr *mr;
/* The last is for sending. */
static unsigned char frames[RECEIVES + 1][FRAME_LEN];
static unsigned char sink[READ_LEN];

static void check(int failed, const char *what)
{
	if (failed)
		err(1, "%s", what);
}

static size_t from_hex(const char *text, unsigned char *bytes)
{
	size_t len = 0;

	while (len < 256 && sscanf(text + 2 * len, "%2hhx", &bytes[len]) == 1)
		len++;
	return len;
}

static void print_hex(const unsigned char *bytes, size_t len)
{
	while (len--)
		printf("%02x", *bytes++);
}

static void post_receive(unsigned char *frame)
{
	check(rdma_post_recv(id, frame, frame, FRAME_LEN, mr), "post a receive");
}

static void close_link(void)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };

	ibv_modify_qp(id->qp, &attr, IBV_QP_STATE);
	rdma_destroy_qp(id);
	check(rdma_dereg_mr(mr), "deregister");
	/* This disconnects. */
	check(rdma_destroy_id(id), "destroy the id");
}

static void connect_link(const char *hex)
{
	struct ibv_qp_init_attr attr = {
		.cap = { 2, RECEIVES, 1, 1 },
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
	};
	unsigned char data[256];
	struct rdma_conn_param param = {
		.private_data = data,
		.private_data_len = from_hex(hex, data),
		.initiator_depth = 1,
		.retry_count = 6,
		.rnr_retry_count = 7,
	};

	check(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP), "create an id");
	check(rdma_resolve_addr(id, (void *)&local, (void *)&remote, RESOLVE_MS), "resolve");
	check(rdma_resolve_route(id, RESOLVE_MS), "find a route");
	check(rdma_create_qp(id, NULL, &attr), "create a QP");
	mr = rdma_reg_msgs(id, frames, sizeof(frames));
	check(!mr, "register");
	for (int i = 0; i < RECEIVES; i++)
		post_receive(frames[i]);

	if (rdma_connect(id, &param)) {
		check(errno != ECONNREFUSED, "connect");
		close_link();
		printf("rejected");
		return;
	}
	printf("up ");
	print_hex(id->event->param.conn.private_data, id->event->param.conn.private_data_len);
}

/* A request that the other side refuses completes with an error, which is as intended. */
static void post(struct ibv_send_wr *request)
{
	struct ibv_send_wr *bad;
	struct ibv_wc completion;

	check(ibv_post_send(id->qp, request, &bad), "post");
	check(rdma_get_send_comp(id, &completion) != 1, "wait for a send");
}

static void send_frame(const char *hex, size_t zeroes)
{
	unsigned char *frame = memset(frames[RECEIVES], 0, FRAME_LEN);
	struct ibv_sge sge = { (uintptr_t)frame, from_hex(hex, frame) + zeroes, mr->lkey };

	post(&(struct ibv_send_wr){ .opcode = IBV_WR_SEND, .sg_list = &sge, .num_sge = 1 });
}

static void receive_frame(void)
{
	struct ibv_wc completion;

	check(rdma_get_recv_comp(id, &completion) != 1 || completion.status, "receive");
	printf("%u ", completion.byte_len);
	print_hex((void *)completion.wr_id, HEADER_LEN);
	post_receive((void *)completion.wr_id);
}

static void start_read(uint32_t key, uint64_t address)
{
	struct ibv_mr *sink_mr = rdma_reg_write(id, sink, READ_LEN);

	check(!sink_mr, "register");
	check(rdma_post_read(id, NULL, sink, READ_LEN, sink_mr, 0, address, key), "read");
	while (!__atomic_load_n(sink, __ATOMIC_RELAXED))
		usleep(10000);
	printf("reading");
}

static void count_read(char wanted)
{
	struct ibv_wc completion;
	size_t count = 0;

	check(rdma_get_send_comp(id, &completion) != 1, "wait for a read");
	for (size_t i = 0; i < READ_LEN; i++)
		count += sink[i] == wanted;
	printf("%zu", count);
}

static void wait_until_closed(void)
{
	struct rdma_cm_event *event;

	check(rdma_get_cm_event(id->channel, &event), "wait for an event");
	printf("%s", rdma_event_str(event->event));
	rdma_ack_cm_event(event);
	close_link();
}

int main(int argc, char **argv)
{
	char line[1024], hex[513], wanted;
	size_t zeroes, address;
	uint32_t key;

	local.sin_family = AF_INET;
	remote.sin_family = AF_INET;
	remote.sin_port = htons(RDS_PORT);
	if (argc != 3 || !inet_aton(argv[1], &local.sin_addr) ||
	    !inet_aton(argv[2], &remote.sin_addr))
		errx(2, "usage: verbs-peer LOCAL REMOTE");

	while (fgets(line, sizeof(line), stdin)) {
		if (sscanf(line, "connect %512s", hex) == 1)
			connect_link(hex);
		else if (sscanf(line, "send %512s %zu", hex, &zeroes) == 2)
			send_frame(hex, zeroes);
		else if (!strcmp(line, "immediate\n"))
			post(&(struct ibv_send_wr){ .opcode = IBV_WR_RDMA_WRITE_WITH_IMM });
		else if (!strcmp(line, "receive\n"))
			receive_frame();
		else if (sscanf(line, "read %u %zu", &key, &address) == 2)
			start_read(key, address);
		else if (sscanf(line, "count %c", &wanted) == 1)
			count_read(wanted);
		else if (!strcmp(line, "closed\n"))
			wait_until_closed();
		else if (!strcmp(line, "close\n"))
			close_link();
		else
			errx(2, "bad command: %s", line);
		putchar('\n');
		fflush(stdout);
	}
	return 0;
}
