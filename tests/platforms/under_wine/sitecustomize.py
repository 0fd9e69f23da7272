"""Makes up for what Wine 8 does otherwise than Windows, in each Python that runs there."""

import _winapi
import socket

del _winapi.CopyFile2  # Wine lacks it, and shutil can do without.

_listen = socket.socket.listen


def listen(sock, *backlog):
    """Wine names a socket's process only once that has asked Linux about the socket."""
    _listen(sock, *backlog)
    sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


socket.socket.listen = listen
