"""Makes each Python on Linux take Retape's paths for macOS, and refuse what XNU refuses to a user who is not root."""

import errno
import os
import socket
import sys
import sysconfig
import urllib.request  # noqa: F401 (like psutil and sysconfig, it would look for macOS's own libraries)

import psutil

sysconfig.get_config_vars()
sys.platform = "darwin"
del os.memfd_create, os.sched_getaffinity, os.O_PATH, socket.TCP_INFO, socket.AF_NETLINK

_getsockopt = socket.socket.getsockopt


def getsockopt(sock, level, option, *size):
    if (level, option) == (socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
        raise OSError(errno.ENOPROTOOPT, os.strerror(errno.ENOPROTOOPT))
    return _getsockopt(sock, level, option, *size)


def net_connections(kind="inet"):
    raise psutil.AccessDenied


socket.socket.getsockopt, psutil.net_connections = getsockopt, net_connections
