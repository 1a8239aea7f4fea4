"""A network that has only a loopback, which a conversation's commands and servers can share."""

import asyncio
import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

# Runs in the new namespaces. A socket stays in the network where it was made, whoever holds it.
# It starts for every command, and importing `socket` rather than `_socket` would double its cost.
_SOCKET_MAKER = """
import os, sys
from _socket import SCM_RIGHTS, SOL_SOCKET, socket
gateway = socket(fileno=0)
def hand_over(*descriptors):
    packed = b"".join(one.to_bytes(4, sys.byteorder) for one in descriptors)
    gateway.sendmsg([b"%d" % os.getpid()], [(SOL_SOCKET, SCM_RIGHTS, packed)])
    for one in descriptors:
        os.close(one)
hand_over(*(os.open("/proc/self/ns/" + kind, os.O_RDONLY) for kind in ("user", "net")))
while family := gateway.recv(1):
    try:
        hand_over(socket(family[0]).detach())
    except OSError:
        gateway.send(b"0")
"""
_LOOPBACK = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
_LISTENING = "0A"
_ANSWER_SECONDS = 60


class PrivateNetwork:
    """The gateway listens and connects in it directly, so no relay runs in the sandbox.

    Making one blocks, and raises `OSError` if the host does not allow it. Bubblewrap makes the
    namespaces, because some hosts let no other program do so.
    """

    def __init__(self, bwrap: str) -> None:
        self._lock, self._cleanup = threading.Lock(), ExitStack()
        self._maker, theirs = socket.socketpair()
        self._maker.settimeout(_ANSWER_SECONDS)
        isolate = ("--unshare-user", "--unshare-net", "--cap-drop", "ALL", "--dev-bind", "/", "/")
        with theirs, ExitStack() as cleanup:
            process = subprocess.Popen(
                [bwrap, *isolate, sys.executable, "-I", "-S", "-c", _SOCKET_MAKER],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={},
                start_new_session=True,
            )
            cleanup.callback(process.wait)
            cleanup.callback(self._maker.close)  # which ends the process
            theirs.close()
            self._pid, self.namespaces = self._receive()
            for descriptor in self.namespaces:
                cleanup.callback(os.close, descriptor)
            self._cleanup = cleanup.pop_all()

    async def new_socket(self, family: int = socket.AF_INET) -> socket.socket:
        """A TCP socket that belongs to this network."""
        return await asyncio.to_thread(self._new_socket, family)

    async def connect(self, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Connect to a port on the loopback. Raises `OSError` if nothing listens there."""
        for family, address in _LOOPBACK.items():
            with suppress(OSError), ExitStack() as unless_connected:
                made = unless_connected.enter_context(await self.new_socket(family))
                await asyncio.get_running_loop().sock_connect(made, (address, port))
                unless_connected.pop_all()
                return await asyncio.open_connection(sock=made)
        raise ConnectionRefusedError(f"Nothing listens on port {port}.")

    def ports(self) -> set[int]:
        """The TCP ports that something listens on."""
        tables = Path(f"/proc/{self._pid}/net").glob("tcp*")
        rows = (line.split() for table in tables for line in table.read_text().splitlines())
        return {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == _LISTENING}

    def close(self) -> None:
        """Let go of the network, which lasts until its last process has ended. It blocks."""
        with self._lock:
            self._cleanup.close()

    def _new_socket(self, family: int) -> socket.socket:
        with self._lock:
            self._maker.send(bytes([family]))
            made = socket.socket(fileno=self._receive()[1][0])
        made.setblocking(False)
        return made

    def _receive(self) -> tuple[int, tuple[int, ...]]:
        number, descriptors, _, _ = socket.recv_fds(self._maker, 16, 2)
        if not descriptors:
            raise OSError("The sandbox's network is not available.")
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        return int(number), tuple(descriptors)
