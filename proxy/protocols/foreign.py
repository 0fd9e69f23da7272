"""Names for the protocols that Retape does not record, for its messages."""

from __future__ import annotations

import re

_OPENINGS = {
    # The first bytes of whichever side speaks first.
    "SSH": rb"SSH-\d",
    "AMQP": rb"AMQP[\0-\3]",
    "MySQL": rb"..\0\0\x0a\d+\.\d",
    "MongoDB": rb".{8}\0{4}(?:\xd4|\xdd)\x07\0\0",
    "MQTT": rb"\x10.{1,4}\0(?:\x04MQTT|\x06MQIsdp)",
    "SQL Server": rb"\x12\x01..\0\0[\0\1]\0",
    "Bolt": rb"\x60\x60\xb0\x17",
    "NATS": rb"INFO \{",
    "IMAP": rb"\* OK ",
    "POP3": rb"\+OK ",
}
_PORTS = {
    21: "FTP", 22: "SSH", 53: "DNS", 110: "POP3", 143: "IMAP", 389: "LDAP", 636: "LDAP", 993: "IMAP", 995: "POP3",
    1433: "SQL Server", 1521: "Oracle", 1883: "MQTT", 3306: "MySQL", 4222: "NATS", 5671: "AMQP", 5672: "AMQP",
    7687: "Bolt", 8883: "MQTT", 9042: "Cassandra", 9092: "Kafka", 11211: "memcached", 27017: "MongoDB",
}  # fmt: skip


def foreign_protocol(port: int, opening: bytes = b"") -> str | None:
    """The protocol that these first bytes belong to, or else the one that this port is for."""
    return next(
        (name for name, pattern in _OPENINGS.items() if re.match(pattern, opening, re.DOTALL)), _PORTS.get(port)
    )
