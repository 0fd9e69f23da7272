"""Real Postgres, Redis and SMTP servers on loopback. The benchmark uses these too."""

import contextlib
import glob
import os
import shutil
import signal
import socket
import ssl
import subprocess
import tempfile
from pathlib import Path

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from retape.proxy.certificates import issue
from support.command import ROOT, wait_for

CLIENTS = ROOT / "tests" / "databases" / "clients"
PYTHON = str(CLIENTS / ".venv" / "bin" / "python")
PASSWORD = "correct-horse-7"


def postgres_programs():
    found = glob.glob("/usr/lib/postgresql/*/bin/initdb") or [shutil.which("initdb")]
    return found[-1] and Path(found[-1]).resolve().parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


class _Server:
    """Its folder is a short path, for the sake of its Unix socket."""

    user = None

    def __init__(self, authority):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="retape-db-")), free_port()
        self.pem = self.folder / "server.pem"
        self.pem.write_bytes(issue(authority, "127.0.0.1"))
        self.pem.chmod(0o600)

    @contextlib.contextmanager
    def down(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait()

    def remove(self):
        self.stop()
        shutil.rmtree(self.folder)

    def _spawn(self, *command):
        return subprocess.Popen(
            command, user=self.user, cwd=self.folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

    def _wait_until(self, ready):
        wait_for(lambda: self.process.poll() is not None or ready())
        assert self.process.poll() is None, "the server did not start"


class Postgres(_Server):
    """`agent` logs in with SCRAM, and `old` with MD5. TLS is offered."""

    def __init__(self, authority):
        super().__init__(authority)
        self.programs, self.data = postgres_programs(), self.folder / "data"
        if os.getuid() == 0:  # Postgres refuses to run as root
            self.user = "nobody"
            for path in (self.folder, self.pem):
                shutil.chown(path, self.user)
        assert self._spawn(self.programs / "initdb", "-N", "-Uadmin", "-EUTF8", "--no-locale", self.data).wait() == 0
        rules = "local all all trust\nhost all old 127.0.0.1/32 md5\nhost all all 127.0.0.1/32 scram-sha-256\n"
        (self.data / "pg_hba.conf").write_text(rules)
        self.start()
        self.sql(
            f"CREATE ROLE agent LOGIN SUPERUSER PASSWORD '{PASSWORD}'; SET password_encryption = md5;"
            f"CREATE ROLE old LOGIN SUPERUSER PASSWORD '{PASSWORD}'"
        )

    @property
    def environ(self):
        return {"PGHOST": "127.0.0.1", "PGPORT": str(self.port), "PGUSER": "agent", "PGDATABASE": "postgres"}

    def start(self):
        settings = {"ssl": "on", "ssl_cert_file": self.pem, "ssl_key_file": self.pem, "fsync": "off", "jit": "off"}
        flags = [f"--{name}={value}" for name, value in settings.items()]
        self.process = self._spawn(
            self.programs / "postgres", "-D", self.data, "-h127.0.0.1", f"-p{self.port}", f"-k{self.folder}", *flags
        )
        status = self.data / "postmaster.pid"
        self._wait_until(lambda: status.exists() and "ready" in status.read_text())

    def sql(self, text):
        command = [
            self.programs / "psql",
            "-XAtq",
            "-vON_ERROR_STOP=1",
            f"-h{self.folder}",
            f"-p{self.port}",
            "-Uadmin",
        ]
        return subprocess.check_output([*command, "postgres", "-c", text], text=True).strip()


class Redis(_Server):
    def __init__(self, authority):
        super().__init__(authority)
        self.tls_port, self.socket = free_port(), self.folder / "redis.sock"
        self.start()

    @property
    def environ(self):
        return {"REDIS_PORT": str(self.port), "REDIS_TLS_PORT": str(self.tls_port)}

    def start(self):
        """It keeps nothing, so each start is with an empty database."""
        settings = {
            "bind": "127.0.0.1", "port": self.port, "unixsocket": self.socket, "save": "", "requirepass": PASSWORD,
            "tls-port": self.tls_port, "tls-cert-file": self.pem, "tls-key-file": self.pem, "tls-auth-clients": "no",
        }  # fmt: skip
        self.process = self._spawn(
            "redis-server", *(str(word) for name, value in settings.items() for word in (f"--{name}", value))
        )
        self._wait_until(self.socket.exists)

    def command(self, *words):
        command = ["redis-cli", "-s", self.socket, "--no-auth-warning", "-a", PASSWORD, *words]
        return subprocess.check_output(command, text=True).strip()


class Smtp(_Server):
    """It refuses mail for nobody@. `tls` is "starttls" or "implicit"."""

    def __init__(self, authority, tls="starttls"):
        super().__init__(authority)
        self.mails = []
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.pem)
        self._options = {"tls_context" if tls == "starttls" else "ssl_context": context, "auth_require_tls": False}
        self.start()

    @property
    def environ(self):
        return {"SMTP_PORT": str(self.port)}

    def start(self):
        def authenticate(server, session, envelope, mechanism, given):
            return AuthResult(success=given.password == PASSWORD.encode(), handled=False)

        self._controller = Controller(
            self,
            "127.0.0.1",
            self.port,
            server_hostname="mail.test",
            ready_timeout=60,
            authenticator=authenticate,
            **self._options,
        )
        self._controller.start()

    def stop(self):
        self._controller.stop()

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.mails.append(envelope)
        return f"250 Queued as {len(self.mails)}"
