# SPDX-License-Identifier: GPL-2.0
"""An echo server and its client, with asyncio.

Usage: python3 echo.py 192.0.2.1 192.0.2.3
"""

import asyncio
import errno
import socket
import sys

Address = tuple[str, int]


def open_socket(host: str) -> socket.socket:
    # Python cannot format addresses for AF_RDS. They are those of AF_INET, so wrap it as that.
    raw = socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET)
    sock = socket.socket(socket.AF_INET, socket.SOCK_SEQPACKET, fileno=raw.detach())
    sock.setblocking(False)
    sock.bind((host, 0))
    return sock


async def send(sock: socket.socket, message: bytes, to: Address) -> None:
    """asyncio waits for room in the send buffer, but not for a congested port."""
    while True:
        try:
            await asyncio.get_running_loop().sock_sendto(sock, message, to)
            return
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise
        await asyncio.sleep(0.01)


async def serve(sock: socket.socket) -> None:
    while True:
        message, sender = await asyncio.get_running_loop().sock_recvfrom(sock, 1 << 20)
        await send(sock, message.upper(), sender)


async def main(client_host: str, server_host: str) -> None:
    with open_socket(client_host) as client, open_socket(server_host) as server:
        serving = asyncio.create_task(serve(server))
        for word in (b"one", b"two", b"three"):
            await send(client, word, server.getsockname())
            print((await asyncio.get_running_loop().sock_recv(client, 100)).decode())
        serving.cancel()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
