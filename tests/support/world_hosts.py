"""The process behind `support.world`: makes a network with no way out, and serves the hosts in it.

Each contact is a line in FOLDER/contacts, written before it is answered. It runs until its stdin closes.
"""

import contextlib
import json
import os
import socket
import socketserver
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

FOLDER = Path(sys.argv[1])
V4, V6 = "192.0.2.10", "2001:db8::10"


def note(line):
    with open(FOLDER / "contacts", "a") as file:
        file.write(f"{line}\n")


def run(*command):
    subprocess.run(command, check=True, env={"PATH": f"{os.defpath}:/usr/sbin:/sbin"})


def enter_namespaces():
    uid, gid = os.getuid(), os.getgid()
    os.unshare(os.CLONE_NEWNET | os.CLONE_NEWNS | (os.CLONE_NEWUSER if uid else 0))
    if uid:
        for name, text in [("setgroups", "deny"), ("uid_map", f"0 {uid} 1"), ("gid_map", f"0 {gid} 1")]:
            Path("/proc/self", name).write_text(text)
    run("mount", "--make-rprivate", "/")
    run("ip", "link", "set", "lo", "up")
    run("ip", "address", "add", V4, "dev", "lo")
    run("ip", "address", "add", V6, "dev", "lo", "nodad")
    if not uid:
        open_to_everyone([Path(path).resolve() for path in (sys.base_prefix, sys.prefix, Path(__file__).parents[2])])


def open_to_everyone(folders):
    """Let any user reach `folders` here, though they lie below a private one such as /root."""
    folders = sorted(folders)
    closed = {up for folder in folders for up in folder.parents if not up.stat().st_mode & 1}
    handles = {folder: os.open(folder, os.O_PATH) for folder in folders if closed & set(folder.parents)}
    for up in sorted(closed):
        if up.exists():
            run("mount", "-t", "tmpfs", "-o", "mode=755", "none", up)
    for folder, handle in handles.items():
        folder.mkdir(parents=True, exist_ok=True)
        run("mount", "--no-canonicalize", "--rbind", f"/proc/{os.getpid()}/fd/{handle}", folder)


def resolve_as_systemd_does():
    run("mount", "-t", "tmpfs", "-o", "mode=755", "none", "/run")
    files = {
        "/etc/resolv.conf": "nameserver 127.0.0.53\nsearch example.test\noptions ndots:5\n",
        "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files resolve dns\n",
        "/etc/hosts": f"127.0.0.1 localhost\n::1 localhost\n192.0.2.99 {socket.gethostname()}\n",
    }
    for name, text in files.items():
        target = Path(name).resolve()
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.touch()
        (FOLDER / target.name).write_text(text)
        run("mount", "--bind", FOLDER / target.name, target)


class Web(BaseHTTPRequestHandler):
    """Every answer holds a new token, in a form that the model SDKs and git can each read."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        token = f"answer-{os.urandom(4).hex()}"
        note(f"http {self.headers['host']} {token}")
        shapes = {
            "choices": [{"message": {"content": token}}],
            "candidates": [{"content": {"parts": [{"text": token}]}}],
        }
        kind, body = "application/json", json.dumps(shapes)
        if "/info/refs" in self.path or self.path.endswith("/HEAD"):
            kind, body = "text/plain", f"{'1' * 40}\trefs/heads/{token}\n"
        self.send_response_only(200)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    do_POST = do_GET


class Mail(socketserver.StreamRequestHandler):
    """The server speaks first."""

    def handle(self):
        note("tcp mail")
        self.wfile.write(b"220 ready\r\n")
        self.wfile.write(b"250 " + self.rfile.readline())


class Database(socketserver.BaseRequestHandler):
    """The client speaks first."""

    def handle(self):
        note("tcp database")
        self.request.sendall(b"row " + self.request.recv(100))


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        data, link = self.request
        note("udp echo")
        link.sendto(b"echo " + data, self.client_address)


class Resolver(socketserver.BaseRequestHandler):
    def handle(self):
        query, link = self.request
        end = query.index(0, 12) + 5
        name, kind = query[12 : end - 5], query[end - 3]
        note("dns")
        known = name.endswith(b"\x07example\x04test") and name.count(b"example") == 1
        records = {1: socket.inet_aton(V4), 28: socket.inet_pton(socket.AF_INET6, V6), 16: b"\x05hello"}
        data = records.get(kind) if known and b"missing" not in name else None
        head = query[:2] + bytes([0x81, 0x80 if data else 0x83, 0, 1, 0, bool(data), 0, 0, 0, 0])
        record = bytes([0xC0, 12, 0, kind, 0, 1, 0, 0, 0, 9, 0, len(data)]) + data if data else b""
        link.sendto(head + query[12:end] + record, self.client_address)


class NameDaemon(socketserver.BaseRequestHandler):
    """Stands where nscd and systemd-resolved listen, and declines."""

    def handle(self):
        if b".test" in self.request.recv(1000):
            note("daemon")


def serve(base, address, handler, context=None):
    family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    traits = {"address_family": family, "daemon_threads": True, "handle_error": lambda *_: None}
    server = type("Server", (base,), {**traits, "request_queue_size": 1024})(address, handler)
    if context:
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, args=[3600], daemon=True).start()


def main():
    os.umask(0o022)
    enter_namespaces()
    resolve_as_systemd_does()

    from retape.proxy.authority import Authority
    from retape.proxy.certificates import create_authority

    create_authority(authority := Authority(FOLDER / "origin"))
    (FOLDER / "origin.pem").write_bytes(authority.certificate.read_bytes())
    tcp, udp = socketserver.ThreadingTCPServer, socketserver.UDPServer
    for host in (V4, V6):
        serve(tcp, (host, 443), Web, authority.server_context("api.example.test", None))
        serve(tcp, (host, 25), Mail)
    for host in (V4, V6, "127.0.0.1", "::1"):
        serve(tcp, (host, 80 if host in (V4, V6) else 11434), Web)
        serve(tcp, (host, 5432), Database)
        serve(udp, (host, 8125), Echo)
    serve(udp, ("127.0.0.53", 53), Resolver)
    for path in map(Path, ("/run/nscd/socket", "/run/systemd/resolve/io.systemd.Resolve")):
        path.parent.mkdir(parents=True, exist_ok=True)
        serve(tcp, str(path), NameDaemon)
        path.chmod(0o666)
    print("ready", flush=True)
    with contextlib.suppress(KeyboardInterrupt):
        sys.stdin.read()


main()
