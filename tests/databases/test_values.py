"""The codecs, with no server."""

import struct
from email.message import EmailMessage

import msgpack
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retape.proxy.protocols import blobs
from retape.proxy.protocols.postgres import values
from retape.proxy.protocols.redis import resp
from retape.proxy.protocols.redis.commands import read_command
from retape.proxy.protocols.smtp.mail import read_mail

OIDS = [16, 17, 20, 21, 23, 25, 114, 700, 701, 1001, 1007, 1009, 1082, 1083, 1114, 1184, 1186, 1700, 2950, 3802, 70000]
SAMPLES = [
    # The type, its text, its binary form as Postgres 15 sends it, and the JSON of both.
    (16, b"t", "01", True),
    (20, b"-2", "fffffffffffffffe", -2),
    (700, b"1.1", "3f8ccccd", 1.1),
    (701, b"-Infinity", "fff0000000000000", "-Infinity"),
    (1700, b"-12345.6700", "0003000140000004000109291a2c", "-12345.6700"),
    (1700, b"0.00001", "0001fffe0000000503e8", "0.00001"),
    (1082, b"1999-12-31", "ffffffff", "1999-12-31"),
    (1184, b"2000-01-01 00:00:01.5+00", "000000000016e360", "2000-01-01 00:00:01.5+00"),
    (
        2950,
        b"0b0e7f5e-3a55-4c1e-9d0c-6f1f3f6b8a11",
        "0b0e7f5e3a554c1e9d0c6f1f3f6b8a11",
        "0b0e7f5e-3a55-4c1e-9d0c-6f1f3f6b8a11",
    ),
    (3802, b'{"a": 1}', "017b2261223a20317d", '{"a": 1}'),
    (17, b"\\x81a16101", "81a16101", {"msgpack": {"a": 1}}),
    (1009, b'{"a b",NULL}', "000000010000000100000019000000020000000100000003612062ffffffff", ["a b", None]),
]


def through_json(value):
    return orjson.loads(orjson.dumps(value))


@pytest.mark.parametrize(("oid", "text", "binary", "value"), SAMPLES)
def test_a_value_is_the_same_json_in_both_formats_and_can_be_sent_in_either(oid, text, binary, value):
    for is_binary, data in ((False, text), (True, bytes.fromhex(binary))):
        assert values.decoder(oid, is_binary)(data) == value
        assert values.encoder(oid, is_binary, not is_binary)(value) == data


@settings(max_examples=400)
@given(
    st.sampled_from(OIDS),
    st.booleans(),
    st.binary(max_size=24)
    | st.binary(min_size=8, max_size=8)
    | st.text('{},"\\aNUL 1.-e', max_size=12).map(str.encode),
)
def test_any_bytes_come_back_exactly(oid, binary, data):
    assert values.encoder(oid, binary, binary)(through_json(values.decoder(oid, binary)(data))) == data


def test_a_value_of_an_unknown_type_is_not_sent_in_another_format():
    with pytest.raises(ValueError, match="another format"):
        values.encoder(869, True, False)("10.0.0.1")


def test_parameters_show_vectors_and_json():
    assert values.parameter(struct.pack("!HH2f", 2, 0, 0.1, -2), 70000, True) == {"vector": [0.1, -2.0]}
    assert through_json(values.parameter(b'\1{"id": 7}', 3802, True)) == {"id": 7}


def test_messagepack_shows_what_its_extensions_hold_and_survives_an_edit():
    data = msgpack.packb({1: msgpack.ExtType(5, msgpack.packb({"id": "old"}))})
    edited = orjson.loads(orjson.dumps(blobs.to_json(data)).replace(b"old", b"longer"))
    assert blobs.from_json(edited) == msgpack.packb({1: msgpack.ExtType(5, msgpack.packb({"id": "longer"}))})


@pytest.mark.parametrize(
    ("version", "data"),
    [
        (2, b"*6\r\n+OK\r\n-ERR no\r\n:-3\r\n$-1\r\n*-1\r\n*2\r\n$2\r\n\xff\0\r\n*0\r\n"),
        (3, b"%2\r\n$1\r\na\r\n~1\r\n,1.5\r\n:1\r\n>4\r\n_\r\n#t\r\n(123\r\n=7\r\ntxt:a\r\n\r\n"),
        (3, b"|1\r\n+ttl\r\n:3\r\n%1\r\n$5\r\nbytes\r\n!3\r\nBAD\r\n"),
    ],
)
def test_a_redis_reply_comes_back_exactly_however_it_is_split(version, data):
    parser = resp.ReplyParser()
    [value] = [value for byte in data for value in parser.feed(bytes([byte]))]
    assert resp.encode(through_json(value), version) == data


@pytest.mark.parametrize(
    "line",
    [b"AUTH me hunter2", b"hello 3 AUTH me hunter2", b"CONFIG SET requirepass hunter2", b"ACL SETUSER me >hunter2"],
)
def test_a_redis_password_is_no_part_of_a_request(line):
    assert "hunter2" not in str(read_command(line.split()).request)


def mail(text="Paid 40 €", encoding="8bit", attachment=b"\xff" * 5000, **headers):
    made = EmailMessage()
    for name, value in {"Subject": "Réfund", **headers}.items():
        made[name.replace("_", "-")] = value
    made.set_content(text, cte=encoding)
    made.add_attachment(attachment, maintype="application", subtype="pdf", filename="a.pdf")
    return read_mail(made.as_bytes())


def test_a_mail_is_its_headers_and_decoded_parts_but_not_its_date_id_or_boundaries():
    assert mail(encoding="base64", Date="Mon, 1 Jan 2024 00:00:00 +0000", Message_ID="<1@a>") == mail()
    for other in (mail("Paid 41 €"), mail(Subject="Refund"), mail(Cc="a@b.c"), mail(attachment=b"\xfe" * 5000)):
        assert other != mail()
