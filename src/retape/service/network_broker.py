"""A replay service's one link to the network that it has left.

The broker is forked before the service enters an empty namespace. It serves two requests, and neither takes
an address: bind a port on the service's own host, and fetch a cassette from the service's own bucket.
Each comes back as a file descriptor. It ends when the service does.
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import tempfile
import threading
from typing import IO

from retape.errors import CassetteError, RetapeError
from retape.service.cassette_directory import CassetteDirectory
from retape.service.ports import bind

_MESSAGE_LIMIT = 16 << 10


class NetworkBroker:
    def __init__(self, host: str, directory: CassetteDirectory) -> None:
        """Linux only. Make it before any thread starts, and before the service's own port is bound."""
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if os.fork() == 0:
            try:
                self._channel.close()
                _serve(theirs, host, directory)
            finally:
                os._exit(0)
        theirs.close()

    def bind(self, port: int) -> socket.socket:
        return socket.socket(fileno=self._ask(f"bind {port}", RetapeError))

    def fetch(self, name: str) -> IO[bytes]:
        return open(self._ask(f"fetch {name}", CassetteError), "rb")

    def _ask(self, request: str, failure: type[RetapeError]) -> int:
        """Each request has a socket of its own for the reply, so a slow one holds no other up."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        message = b""
        with ours, contextlib.suppress(ConnectionError):
            with theirs:
                socket.send_fds(self._channel, [request.encode()], [theirs.fileno()])
            message, descriptors, _, _ = socket.recv_fds(ours, _MESSAGE_LIMIT, 1)
            if descriptors:
                return descriptors[0]
        raise failure(message.decode(errors="replace") or "the service's second process has gone. Restart the service.")


def _serve(channel: socket.socket, host: str, directory: CassetteDirectory) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while (received := socket.recv_fds(channel, _MESSAGE_LIMIT, 1))[0]:
        reply = socket.socket(fileno=received[1][0])
        threading.Thread(target=_run, args=(received[0].decode(), reply, host, directory), daemon=True).start()


def _run(request: str, reply: socket.socket, host: str, directory: CassetteDirectory) -> None:
    verb, _, subject = request.partition(" ")
    with reply:
        try:
            with bind(host, int(subject)) if verb == "bind" else _download(directory.locate(subject)) as result:
                socket.send_fds(reply, [b"ok"], [result.fileno()])
        except (RetapeError, OSError) as error:
            reply.send(str(error).encode(errors="replace")[:_MESSAGE_LIMIT])


def _download(location: str) -> IO[bytes]:
    from retape.store.reader import cassette_bytes

    data = cassette_bytes(location)
    file = tempfile.TemporaryFile()  # noqa: SIM115 (the caller closes it)
    file.write(data)
    file.seek(0)
    return file
