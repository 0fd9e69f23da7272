"""A plain HTTP request that the agent sent, through the proxy, to a server of its own."""

from retape.proxy.connection import Connection, splice
from retape.proxy.exchange import Exchange, wire_headers, wire_text
from retape.store.events import without


async def relay_request(exchange: Exchange, server: Connection) -> None:
    # The client's next request on this connection may be for another host, so this one is the last.
    headers = without(exchange.headers, "proxy-connection", "proxy-authorization", "connection", "expect")
    headers.append(("connection", "Upgrade" if exchange.is_websocket else "close"))
    lines = [wire_text(f"{exchange.method} {exchange.target} HTTP/1.1")]
    lines += [b"%b: %b" % pair for pair in wire_headers(headers)]
    server.write(b"\r\n".join([*lines, b"", b""]))
    chunked = "transfer-encoding" in exchange.fields
    try:
        while not exchange.is_websocket and (data := await exchange.inbox.read()):
            server.write(b"%x\r\n%b\r\n" % (len(data), data) if chunked else data)
            await server.drain()
        if chunked:
            server.write(b"0\r\n\r\n")
        await splice(exchange.detach(), server)
    finally:
        server.close()
