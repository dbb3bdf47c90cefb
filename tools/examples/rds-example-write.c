// SPDX-License-Identifier: GPL-2.0
/*
 * One socket offers a buffer, and another writes into it with RDMA.
 *
 * Usage: rds-example-write 192.0.2.1 192.0.2.3
 */

#include <arpa/inet.h>
#include <err.h>
#include <linux/rds.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(struct rds_rdma_args))];
};

static int open_socket(const char *host, struct sockaddr_in *name)
{
	int fd = socket(AF_RDS, SOCK_SEQPACKET, 0);

	*name = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(4000) };
	if (!inet_aton(host, &name->sin_addr))
		errx(2, "%s is no IPv4 address", host);
	if (fd < 0 || bind(fd, (struct sockaddr *)name, sizeof(*name)))
		err(1, "bind to %s", host);
	return fd;
}

/* Send an empty message with one control message. */
static void send_control(int fd, struct sockaddr_in *to, int type, const void *data, size_t len)
{
	union control control = { .header = { CMSG_LEN(len), SOL_RDS, type } };
	struct msghdr message = {
		.msg_name = to,
		.msg_namelen = sizeof(*to),
		.msg_control = &control,
		.msg_controllen = CMSG_SPACE(len),
	};

	memcpy(CMSG_DATA(&control.header), data, len);
	if (sendmsg(fd, &message, 0) < 0)
		err(1, "sendmsg");
}

static void receive_control(int fd, int type, void *data, size_t len)
{
	union control control;
	struct msghdr message = { .msg_control = &control, .msg_controllen = CMSG_SPACE(len) };

	if (recvmsg(fd, &message, 0) < 0)
		err(1, "recvmsg");
	if (!CMSG_FIRSTHDR(&message) || control.header.cmsg_type != type)
		errx(1, "no control message of type %d", type);
	memcpy(data, CMSG_DATA(&control.header), len);
}

int main(int argc, char **argv)
{
	char buffer[64] = "", text[] = "written from afar";
	struct rds_get_mr_args region = {
		.vec = { (uintptr_t)buffer, sizeof(buffer) },
		.flags = RDS_RDMA_USE_ONCE,
	};
	struct rds_iovec source = { (uintptr_t)text, sizeof(text) };
	struct rds_rdma_args transfer = {
		.remote_vec = { 0, sizeof(text) },
		.local_vec_addr = (uintptr_t)&source,
		.nr_local = 1,
		.flags = RDS_RDMA_READWRITE | RDS_RDMA_NOTIFY_ME,
	};
	struct sockaddr_in owner_name, writer_name;
	struct rds_rdma_notify outcome;
	int owner, writer;

	if (argc != 3)
		errx(2, "usage: rds-example-write ADDRESS ADDRESS");
	owner = open_socket(argv[1], &owner_name);
	writer = open_socket(argv[2], &writer_name);

	send_control(owner, &writer_name, RDS_CMSG_RDMA_MAP, &region, sizeof(region));

	receive_control(writer, RDS_CMSG_RDMA_DEST, &transfer.cookie, sizeof(transfer.cookie));
	send_control(writer, &owner_name, RDS_CMSG_RDMA_ARGS, &transfer, sizeof(transfer));
	receive_control(writer, RDS_CMSG_RDMA_STATUS, &outcome, sizeof(outcome));
	if (outcome.status != RDS_RDMA_SUCCESS)
		errx(1, "the write failed with status %d", outcome.status);

	/* The message arrives after the data, and receiving it frees the region. */
	if (recv(owner, NULL, 0, 0) < 0)
		err(1, "recv");
	puts(buffer);
	return 0;
}
