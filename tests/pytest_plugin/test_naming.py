import re

from hypothesis import given
from hypothesis import strategies as st

from retape.pytest_plugin.naming import file_name

PIECES = st.sampled_from(["test", "Test", "_", "-", "/", ":", ".", "[", "é", "\0", "\ud800", "x" * 200, "1"])
NAMES = st.lists(st.lists(PIECES, max_size=5).map("".join), min_size=1, max_size=3).map(tuple)


@given(st.sets(NAMES))
def test_different_tests_get_different_valid_names_even_where_case_is_folded(tests):
    names = [file_name(parts) for parts in tests]
    assert len({name.lower() for name in names}) == len(tests)
    assert all(re.fullmatch(r"\w[\w-]{0,90}\.tape", name, re.ASCII) for name in names)


def test_a_name_never_changes_since_users_have_committed_it():
    assert file_name(["test_refund"]) == "test_refund.tape"
    assert file_name(["TestShop", "test_refund[a/b]"]) == "TestShop-test_refund-a-b-bf06448fe9.tape"
