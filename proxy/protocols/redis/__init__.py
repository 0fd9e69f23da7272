"""Redis, in RESP2 and RESP3: one command is one event."""

from retape.proxy.connection import Connection
from retape.proxy.protocols.redis.server import RedisServer
from retape.proxy.protocols.table import Port


async def serve(connection: Connection, port: Port) -> None:
    await RedisServer(connection, port).run()
