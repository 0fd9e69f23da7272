"""SMTP: one mail is one event. The commands that lead up to it are optional ones."""

from retape.proxy.connection import Connection
from retape.proxy.protocols.smtp.server import SmtpServer
from retape.proxy.protocols.table import Port


async def serve(connection: Connection, port: Port) -> None:
    await SmtpServer(connection, port).run()
