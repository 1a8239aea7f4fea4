"""Sockets and pipes on the host that a confined command must not reach."""

import os
import select
import socket
from contextlib import ExitStack, contextmanager


@contextmanager
def listeners(folder):
    """Yields a script that tries every one of them, and a function that lists those it reached."""
    name = f"threadgate-test-{os.urandom(8).hex()}"
    with ExitStack() as cleanup:
        by_name = cleanup.enter_context(_opened(folder))
        sockets = {}
        for kind, family, type_, address in (
            ("tcp", socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            ("udp", socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            ("abstract", socket.AF_UNIX, socket.SOCK_STREAM, f"\0{name}"),
            ("stream", socket.AF_UNIX, socket.SOCK_STREAM, f"{by_name}/stream"),
            ("datagram", socket.AF_UNIX, socket.SOCK_DGRAM, f"{by_name}/datagram"),
        ):
            sockets[kind] = cleanup.enter_context(socket.socket(family, type_))
            sockets[kind].bind(address)
            if type_ == socket.SOCK_STREAM:
                sockets[kind].listen()
        os.mkfifo(folder / "pipe")
        sockets["pipe"] = os.open(folder / "pipe", os.O_RDWR)
        cleanup.callback(os.close, sockets["pipe"])
        attempts = (
            f"socket().connect({sockets['tcp'].getsockname()})",
            f"socket(AF_INET, SOCK_DGRAM).sendto(b'.', {sockets['udp'].getsockname()})",
            f"socket(AF_UNIX).connect(chr(0) + '{name}')",
            "socket(AF_UNIX).connect('stream')",
            "socket(AF_UNIX, SOCK_DGRAM).sendto(b'.', 'datagram')",
            "socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'.', 'datagram')",
            "os.write(os.open('pipe', os.O_WRONLY | os.O_NONBLOCK), b'.')",
        )
        tries = "".join(f"with contextlib.suppress(OSError): {one}\n" for one in attempts)
        program = f"import contextlib, os\nfrom socket import *\n{tries}print('tried')"
        script = f"cd {folder}; python3 -IS <<'END'\n{program}\nEND"
        yield script, lambda: [k for k, s in sockets.items() if select.select([s], [], [], 0)[0]]


@contextmanager
def _opened(folder):
    """A short name for a folder, since a socket's path holds only about 100 bytes."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}"
    finally:
        os.close(descriptor)
