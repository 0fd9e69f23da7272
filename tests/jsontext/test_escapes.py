import random

from retape.jsontext.escapes import Unescaped

PIECES = [rb"\n", rb"\\", rb"\"", rb"\/", rb"\u00e9", rb"\ud83d\ude00", rb"\u0000", "é".encode(), b"lorem ", b"%20"]
INVALID = [rb"\ud83d", rb"\x", b"\n", b'"', b'","', b"\xff", b"\\"]


def test_a_long_string_is_unescaped_as_a_short_one_is_whether_it_is_valid_or_not(monkeypatch):
    chance = random.Random(0)
    texts = [b"".join(chance.choices(PIECES + chance.sample(INVALID, n % 2), k=80)) for n in range(200)]
    parsed = [Unescaped(text).text for text in texts]
    monkeypatch.setattr("retape.jsontext.escapes._SHORT", 1 << 30)
    assert parsed == [Unescaped(text).text for text in texts]
