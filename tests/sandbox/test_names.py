import ipaddress

from hypothesis import given, settings
from hypothesis import strategies as st

from retape.sandbox.names import AAAA, Names, parse_question

HEADER = b"id\1\0\0\1" + bytes(6)


def test_each_name_gets_addresses_of_its_own_that_lead_back_to_it():
    names = Names()
    given_out = {f"host{n}.test": names.addresses(f"host{n}.test", public=False) for n in range(3000)}
    assert all(names.host(v4) == names.host(v6) == name for name, (v4, v6) in given_out.items())


def test_a_public_name_looks_public_and_the_same_in_every_run():
    addresses = Names().addresses("a.test")
    assert addresses == ("28.160.77.41", "2e00:7265::a0:4d29")
    assert all(address.is_global and not address.is_reserved for address in map(ipaddress.ip_address, addresses))


def test_names_under_localhost_are_loopback():
    assert Names().addresses("app.localhost") == ("127.0.0.1", "::1")


def test_a_question_is_read_in_any_case():
    assert parse_question(HEADER + b"\1A\4TeSt\0\0\x1c\0\1")[:2] == ("a.test", AAAA)


@settings(derandomize=True, deadline=None)
@given(st.binary(max_size=40))
def test_any_bytes_are_either_answered_or_no_question(tail):
    question = parse_question(HEADER + tail)
    assert question is None or question.answer().startswith(b"id\x81\x80")
