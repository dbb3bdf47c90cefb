// SPDX-License-Identifier: GPL-2.0
/*
 * compat-calls ADDRESS: check the calls of a 32-bit process on a socket that is bound to ADDRESS.
 * An x86-64 process makes them through the 32-bit entry, so no 32-bit library is needed.
 */

#include <arpa/inet.h>
#include <err.h>
#include <linux/rds.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define NR32_IOCTL	54
#define NR32_RECVMSG	372
#define PATIENCE_MS	60000

/* All that a 32-bit call points to, which must lie in the low 4 GiB. */
struct low {
	struct {
		uint32_t name, name_len, iov, iov_len, control, control_len, flags;
	} header;
	struct {
		uint32_t len, level, type;
		struct rds_zcopy_cookies data;
	} control;
	uint8_t tos;
};

static int call32(int number, int first, long second, long third)
{
	asm volatile("int $0x80" : "+a"(number) : "b"(first), "c"(second), "d"(third)
		     : "memory", "r8", "r9", "r10", "r11");
	return number;
}

static void check(int failed, const char *what)
{
	if (failed)
		errx(1, "%s failed", what);
}

/* Send to a port that nobody has, and wait until the completion can be read. */
static void send_without_copy(int fd, struct sockaddr_in to, uint32_t cookie)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(cookie))];
	} control = {
		.header = { CMSG_LEN(sizeof(cookie)), SOL_RDS, RDS_CMSG_ZCOPY_COOKIE },
	};
	struct msghdr message = { &to, sizeof(to), NULL, 0, &control, sizeof(control) };
	int on = 1;

	to.sin_port = htons(5000);
	memcpy(CMSG_DATA(&control.header), &cookie, sizeof(cookie));
	check(setsockopt(fd, SOL_SOCKET, SO_ZEROCOPY, &on, sizeof(on)), "SO_ZEROCOPY");
	check(sendmsg(fd, &message, MSG_ZEROCOPY) < 0, "sendmsg");
	check(poll(&(struct pollfd){ fd, POLLIN }, 1, PATIENCE_MS) != 1, "poll");
}

int main(int argc, char **argv)
{
	struct low *low = mmap(NULL, sizeof(*low), PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
	struct sockaddr_in local = { AF_INET };
	int fd = socket(AF_RDS, SOCK_SEQPACKET, 0);

	if (argc != 2 || !inet_aton(argv[1], &local.sin_addr))
		errx(2, "usage: compat-calls ADDRESS");
	check(low == MAP_FAILED || bind(fd, (void *)&local, sizeof(local)), "bind");

	low->tos = 80;
	check(call32(NR32_IOCTL, fd, SIOCRDSSETTOS, (long)&low->tos), "SIOCRDSSETTOS");
	low->tos = 0;
	check(call32(NR32_IOCTL, fd, SIOCRDSGETTOS, (long)&low->tos) || low->tos != 80,
	      "SIOCRDSGETTOS");

	/* The control buffer has exactly the room that a 32-bit CMSG_SPACE gives. */
	send_without_copy(fd, local, 7);
	low->header.control = (uintptr_t)&low->control;
	low->header.control_len = sizeof(low->control);
	check(call32(NR32_RECVMSG, fd, (long)&low->header, MSG_DONTWAIT), "recvmsg");
	check(low->control.type != RDS_CMSG_ZCOPY_COMPLETION || low->control.data.num != 1 ||
	      low->control.data.cookies[0] != 7, "the completion");
	return 0;
}
