"""Postgres: one statement is one event, whatever connection, name or format the driver gives it."""

from retape.proxy.connection import Connection
from retape.proxy.protocols.postgres.server import PostgresServer
from retape.proxy.protocols.table import Port


async def serve(connection: Connection, port: Port) -> None:
    await PostgresServer(connection, port).run()
