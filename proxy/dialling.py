"""Opening connections to live hosts. Replay never imports this module."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import fnmatch
import functools
import ipaddress
import socket
import ssl
import weakref
from collections.abc import Collection, Mapping
from typing import cast
from urllib.parse import unquote, urlsplit

from python_socks import ProxyError, ProxyTimeoutError, ProxyType
from python_socks.async_.asyncio import Proxy

from retape.errors import SettingsError
from retape.proxy import descriptors
from retape.proxy.authority import is_trust_variable
from retape.proxy.connection import Connection, adopt
from retape.proxy.exchange import HEAD_LIMIT
from retape.proxy.route import Address, NextProxy, is_loopback
from retape.store.events import DEFAULT_PORTS, Ending, Origin

_SOCKS = "socks5"
"""The scheme of a SOCKS proxy, whose credentials are one pair: the user and the password."""

_SOCKS_PORT = 1080
_NEXT_ADDRESS_DELAY = 0.25
_CERTIFICATE_REQUEST = (22, 13)  # TLS's numbers for a handshake record, and for that message
_MESSAGE_CALLBACK = vars(ssl.SSLContext.__mro__[1])["_msg_callback"]
"""The C class's own. `SSLContext` wraps it to make three enums for each record, which slows every read and write."""

_asked: weakref.WeakKeyDictionary[ssl.SSLObject, bool] = weakref.WeakKeyDictionary()
"""The sessions whose host has asked for a client certificate, and whether there was one to give."""


class Failure(Exception):
    """A live call went wrong on the network. That is an event, not an error of Retape's."""

    def __init__(self, ending: Ending, detail: str) -> None:
        super().__init__(detail)
        self.ending = ending


class Untrusted(Failure):
    """The host's certificate did not pass verification."""


class Dialler:
    def __init__(
        self,
        upstream_ca: str | None,
        environ: Mapping[str, str],
        own_ports: Collection[int] = (),
        client_certs: Mapping[str, str] | None = None,
    ) -> None:
        """`environ` names the proxies and CAs of the agent. `own_ports` are Retape's, and are never dialled."""
        self._upstream_ca, self._own_ports = upstream_ca, own_ports
        # The agent gets Retape's CA in these variables, so it falls to Retape to trust what they named.
        self._roots = {path for name, path in environ.items() if path and is_trust_variable(name)}
        self._client_certs = dict(client_certs or {})
        self._contexts: dict[tuple[tuple[str, ...], str | None], ssl.SSLContext] = {}
        self._proxies = {scheme: _read_proxy(environ, f"{scheme}_proxy") for scheme in ("http", "https")}
        self._all_proxy = {name: environ.get(name, "") for name in ("all_proxy", "ALL_PROXY")}
        """Read only when a call needs it, as it may be meant for other programs."""
        listed = environ.get("no_proxy") or environ.get("NO_PROXY") or ""
        self._exempt = listed.replace(",", " ").lower().split()
        self._trust_upstream_ca(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        for pem in self._client_certs.values():
            _present(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), pem)

    def proxy_for(self, scheme: str, address: Address) -> NextProxy | None:
        """The HTTP proxy on the way to `address`. A SOCKS proxy changes no request, so only `open` knows of it."""
        proxy = self._any_proxy(scheme, address)
        return None if proxy and proxy.origin.scheme == _SOCKS else proxy

    def _any_proxy(self, scheme: str, address: Address) -> NextProxy | None:
        if any(_covers(entry, address) for entry in self._exempt):
            return None
        return self._proxies[scheme] or _read_proxy(self._all_proxy, "all_proxy")

    async def open(
        self, origin: Origin, address: Address, protocols: tuple[str, ...], proxy: NextProxy | None
    ) -> Connection:
        """A connection on which to speak HTTP to `origin`. Plain HTTP/1 ends at `proxy` instead."""
        if proxy is None and (socks := self._any_proxy(origin.scheme, address)) and socks.origin.scheme == _SOCKS:
            connection = await _open_socks(socks, address)
        else:
            connection = await (self._open_proxy(proxy.origin) if proxy else self.open_raw(address))
        try:
            if proxy is not None and (origin.scheme == "https" or "h2" in protocols):
                await _open_tunnel(connection, proxy, address)
            if origin.scheme == "https":
                await self.secure(connection, origin.host, protocols, port=origin.port)
        except BaseException:
            connection.close()
            raise
        return connection

    async def open_raw(self, address: Address) -> Connection:
        loop = cast(asyncio.BaseEventLoop, asyncio.get_running_loop())
        # mitmdump's loop starts tasks eagerly, and under that Python 3.12's race between addresses breaks.
        delay = None if loop.get_task_factory() else _NEXT_ADDRESS_DELAY
        descriptors.check()
        try:
            if address[1] == 0 and address[0].startswith(("/", "@")):
                path = f"\0{address[0][1:]}" if address[0].startswith("@") else address[0]
                return (await loop.create_unix_connection(Connection, path))[1]
            _, connection = await loop.create_connection(
                Connection, *address, happy_eyeballs_delay=delay, all_errors=True
            )
        except (socket.gaierror, UnicodeError) as error:
            descriptors.check()
            raise Failure(Ending.DNS, f"cannot resolve {address[0]}: {error}") from None
        except (OSError, ExceptionGroup) as error:
            errors = error.exceptions if isinstance(error, ExceptionGroup) else [error]
            if any(map(descriptors.is_exhaustion, errors)):
                raise descriptors.exhausted() from None
            if any(isinstance(each, ConnectionRefusedError | FileNotFoundError) for each in errors):
                raise Failure(Ending.REFUSED, "connection refused") from None
            raise Failure(Ending.UNREACHABLE, str(errors[0])) from None
        if address[1] in self._own_ports and _stays_on_this_machine(connection):
            connection.reset()
            raise Failure(Ending.REFUSED, "that address is the proxy itself")
        return connection

    async def secure(
        self, connection: Connection, host: str, protocols: tuple[str, ...] = (), *, port: int = 0, verify: bool = True
    ) -> None:
        host = host.rstrip(".")
        listed = self._client_certs
        fitting = (
            pem
            for pattern, pem in listed.items()
            if fnmatch.fnmatchcase(host, pattern) or fnmatch.fnmatchcase(f"{host}:{port}", pattern)
        )
        pem = listed.get(f"{host}:{port}") or listed.get(host) or next(fitting, None)
        try:
            await connection.start_tls(self._context(protocols, pem) if verify else _unverifying(pem), host)
        except BaseException as error:
            connection.close()
            if isinstance(error, ssl.SSLCertVerificationError):
                raise Untrusted(Ending.TLS, f"certificate verify failed: {error.verify_message}") from None
            if not isinstance(error, OSError):
                raise
            raise certificate_refusal(connection) or Failure(
                Ending.TLS, getattr(error, "reason", None) or str(error)
            ) from None

    async def _open_proxy(self, proxy: Origin) -> Connection:
        try:
            connection = await self.open_raw((proxy.host, proxy.port))
            if proxy.scheme == "https":
                await self.secure(connection, proxy.host)
        except Failure as failure:
            raise Failure(failure.ending, f"the proxy {proxy.authority}: {failure}") from None
        return connection

    def _context(self, protocols: tuple[str, ...], pem: str | None) -> ssl.SSLContext:
        if (protocols, pem) not in self._contexts:
            descriptors.check()
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_default_certs()
            if ssl.get_default_verify_paths().cafile is None:
                import certifi

                context.load_verify_locations(certifi.where())
            for roots in self._roots:
                with contextlib.suppress(OSError):  # it may be stale, and meant for a client that is not in use
                    context.load_verify_locations(roots)
            self._trust_upstream_ca(context)
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            if pem is not None:
                _present(context, pem)
            # The ssl module has no other way to tell that a host asked, and many hosts then just hang up.
            _MESSAGE_CALLBACK.__set__(context, functools.partial(_note_request, pem is not None))
            if protocols:
                context.set_alpn_protocols(protocols)
            self._contexts[protocols, pem] = context
        return self._contexts[protocols, pem]

    def _trust_upstream_ca(self, context: ssl.SSLContext) -> None:
        try:
            if self._upstream_ca is not None:
                context.load_verify_locations(self._upstream_ca)
        except OSError as error:
            problem = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise SettingsError(
                f"cannot use {self._upstream_ca} as the upstream CA: {problem}. Give a PEM file of certificates."
            ) from None


def dialler_for(
    upstream_ca: str | None, environ: Mapping[str, str], client_certs: Mapping[str, str] | None = None
) -> Dialler:
    """A dialler that runs with the same proxies and CAs share, since loading the CAs is slow."""
    relevant = (pair for pair in environ.items() if pair[0].lower().endswith("_proxy") or is_trust_variable(pair[0]))
    return _shared_dialler(upstream_ca, frozenset(relevant), tuple((client_certs or {}).items()))


@functools.lru_cache(8)
def _shared_dialler(
    upstream_ca: str | None, variables: frozenset[tuple[str, str]], client_certs: tuple[tuple[str, str], ...]
) -> Dialler:
    return Dialler(upstream_ca, dict(variables), client_certs=dict(client_certs))


def _unverifying(pem: str | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if pem is not None:
        _present(context, pem)
    return context


def certificate_refusal(connection: Connection) -> Failure | None:
    """Why a connection ended, if its host asked for a client certificate and then said nothing."""
    session = connection.tls_session
    if session is None or session not in _asked or connection.heard:
        return None
    if _asked[session]:
        return Failure(Ending.TLS, "it did not accept the client certificate")
    return Failure(Ending.TLS, f"it asks for a client certificate: pass --client-cert {session.server_hostname}=PEM")


def _note_request(
    has_one: bool, session: ssl.SSLObject, _way: str, _version: int, kind: int, type_: int, _: bytes
) -> None:
    if (kind, type_) == _CERTIFICATE_REQUEST:
        _asked[session] = has_one


def _present(context: ssl.SSLContext, pem: str) -> None:
    try:
        context.load_cert_chain(pem, password="")  # without one, OpenSSL would prompt for it
    except OSError as error:
        problem = "" if isinstance(error, ssl.SSLError) else f": {error.strerror}"
        raise SettingsError(
            f"cannot use {pem} as a client certificate{problem}. "
            "Give one PEM file that holds the certificate and its private key, with no password."
        ) from None
    context.post_handshake_auth = True


def _stays_on_this_machine(connection: Connection) -> bool:
    here, there = (connection.transport.get_extra_info(side) for side in ("sockname", "peername"))
    return there is None or there[0] == here[0] or is_loopback(there[0])


def _read_proxy(environ: Mapping[str, str], variable: str) -> NextProxy | None:
    name = next((name for name in (variable, variable.upper()) if environ.get(name)), None)
    if name is None:
        return None
    try:
        url = urlsplit(environ[name] if "://" in environ[name] else f"http://{environ[name]}")
        scheme = _SOCKS if url.scheme == "socks5h" else url.scheme
        if scheme not in ("http", "https", _SOCKS) or not url.hostname:
            raise ValueError
        origin = Origin(scheme, url.hostname, url.port or DEFAULT_PORTS.get(scheme, _SOCKS_PORT))
    except ValueError:
        raise SettingsError(
            f"{name} is not an http://, https:// or socks5:// proxy URL. Correct it, or unset it."
        ) from None
    if url.username is None:
        return NextProxy(origin, [])
    if scheme == _SOCKS:
        return NextProxy(origin, [(unquote(url.username), unquote(url.password or ""))])
    basic = base64.b64encode(f"{unquote(url.username)}:{unquote(url.password or '')}".encode()).decode()
    return NextProxy(origin, [("Proxy-Authorization", f"Basic {basic}")])


def _covers(entry: str, address: Address) -> bool:
    """Whether one entry of NO_PROXY covers `address`."""
    host, port = address
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    name = entry.removesuffix(f":{port}").removeprefix("*.").lstrip(".").strip("[]")
    return name in ("*", host) or host.endswith(f".{name}")


async def _open_socks(proxy: NextProxy, address: Address) -> Connection:
    """The proxy looks the name up, as this machine may not be able to."""
    origin, (user, password) = proxy.origin, next(iter(proxy.credentials), (None, None))
    try:
        sock = await Proxy(ProxyType.SOCKS5, origin.host, origin.port, user, password, rdns=True).connect(*address)
    except (OSError, ProxyError, ProxyTimeoutError) as error:
        if descriptors.is_exhaustion(error):
            raise descriptors.exhausted() from None
        raise Failure(Ending.UNREACHABLE, f"the proxy {origin.authority}: {error}") from None
    return await adopt(sock)


async def _open_tunnel(connection: Connection, proxy: NextProxy, address: Address) -> None:
    target = Origin("", *address).authority
    headers = "".join(f"{name}: {value}\r\n" for name, value in [("Host", target), *proxy.credentials])
    connection.write(f"CONNECT {target} HTTP/1.1\r\n{headers}\r\n".encode())
    reply = b""
    while b"\r\n\r\n" not in reply and len(reply) < HEAD_LIMIT and (more := await connection.inbox.read()):
        reply += more
    head, _, rest = reply.partition(b"\r\n\r\n")
    status = head.partition(b"\r\n")[0].partition(b" ")[2].decode("latin-1")
    if not status.startswith("2"):
        raise Failure(Ending.UNREACHABLE, f"the proxy {proxy.origin.authority} answered '{status[:80]}'")
    connection.inbox.put_back(rest)
