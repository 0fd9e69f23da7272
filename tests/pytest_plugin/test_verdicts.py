import shlex

import pytest

REFUND = """
    import contextlib, os, httpx, pytest

    @pytest.mark.retape
    def test_refund():
        for _ in range(int(os.environ.get("CALLS", 1))):
            with contextlib.suppress(Exception):
                httpx.post(os.environ["URL"] + "/refund", json={"amount": int(os.environ.get("AMOUNT", 40))})
        assert "BROKEN" not in os.environ, "its own reason"
"""


@pytest.mark.slow
def test_a_missing_cassette_fails_with_the_command_that_records_it(project):
    project.write("tests/test_shop.py", REFUND)
    output = project.replay(failed=1)
    command = output.partition("Record it: ")[2].splitlines()[0]
    assert command == "pytest --retape record tests/test_shop.py::test_refund"
    assert "recorded 1 event to 1 cassette" in project.run(*shlex.split(command)[1:], passed=1)
    assert project.cassettes == ["tests/cassettes/test_shop/test_refund.tape"]
    project.replay(passed=1)


@pytest.mark.slow
def test_each_kind_of_divergence_fails_a_test_that_swallowed_it(project):
    project.write("test_shop.py", REFUND)
    project.record(passed=1)
    assert "body.amount   expected 40   received 400" in project.replay(env={"AMOUNT": "400"}, failed=1)
    assert "unexpected" in project.replay(env={"CALLS": "2"}, failed=1)
    assert "unconsumed" in project.replay(env={"CALLS": "0"}, failed=1)
    own = project.replay(env={"CALLS": "0", "BROKEN": "1"}, failed=1)
    assert "its own reason" in own and "unconsumed" not in own


@pytest.mark.slow
def test_a_failed_recording_leaves_the_old_cassette_and_a_damaged_one_says_so(project):
    project.write("test_shop.py", REFUND)
    project.record(passed=1)
    tape = project.folder / project.cassettes[0]
    old = tape.read_bytes()
    assert "is unchanged" in project.record(env={"BROKEN": "1"}, failed=1)
    assert tape.read_bytes() == old
    tape.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS pointer" in project.replay(failed=1)
    project.record(passed=1)
    assert tape.read_bytes()[:8] == old[:8]


@pytest.mark.slow
def test_skips_expected_failures_unittest_and_bad_markers(project):
    project.write(
        "test_kinds.py",
        """
        import os, unittest, httpx, pytest
        pytestmark = pytest.mark.retape

        def call():
            return httpx.get(os.environ["URL"] + os.environ.get("TARGET", "/"))

        @pytest.mark.skip
        def test_skipped():
            call()

        def test_skipping():
            call()
            pytest.skip()

        @pytest.mark.xfail
        def test_known_bug():
            assert call().status_code == 418

        class TestOld(unittest.TestCase):
            def test_case(self):
                with self.subTest():
                    call()
                call()

        @pytest.mark.retape(order="sideways")
        def test_bad_order():
            pass
        """,
    )
    counts = {"skipped": 2, "xfailed": 1, "passed": 1, "error": 1}
    assert "must be one of: strict, any" in project.record(**counts)
    project.replay(**counts)
    project.replay(env={"TARGET": "/other"}, failed=3, skipped=1, error=1)


@pytest.mark.slow
def test_any_test_id_gets_a_cassette_of_its_own_under_xdist(project):
    project.write(
        "test_ids.py",
        """
        import os, httpx, pytest
        IDS = ["a", "A", "a/b", "a:b", "a::b", "../../x", "x" * 400 + "1", "x" * 400 + "2", "é☃", "con", "", " ", "a"]

        @pytest.mark.retape
        @pytest.mark.parametrize("name", IDS)
        def test_id(name, request):
            assert httpx.post(os.environ["URL"], content=request.node.name).json()["body"] == request.node.name
        """,
    )
    project.write("cassettes/test_ids/test_gone.tape", "")
    workers = ("-p", "xdist", "-n", "2")
    output = project.record(*workers, passed=13)
    assert "recorded 13 events to 13 cassettes" in output and output.count("test_gone.tape") == 1
    assert len({name.lower() for name in project.cassettes}) == 14
    assert all(name.count("/") == 2 and len(name) < 120 and name.isascii() for name in project.cassettes)
    project.replay(*workers, passed=13)
    project.replay(passed=13)


@pytest.mark.slow
def test_only_cassettes_that_no_test_uses_are_listed(project):
    source = "import pytest\n@pytest.mark.retape\ndef test_a(): pass\n@pytest.mark.retape\ndef test_b(): pass\n"
    project.write("test_some.py", source)
    project.record(passed=2)
    assert "unused" not in project.replay("-k", "test_a", passed=1) + project.replay("test_some.py::test_a", passed=1)
    project.write("test_some.py", source.replace("@pytest.mark.retape\ndef test_b", "def test_b"))
    project.write("cassettes/test_deleted/test_x.tape", "")
    project.write("cassettes/incidents/not_a_test.tape", "")
    listed = project.replay(passed=2).partition("2 unused cassettes")[2]
    assert "cassettes/test_some/test_b.tape" in listed and "cassettes/test_deleted/test_x.tape" in listed


def test_unmarked_tests_load_next_to_nothing(project):
    project.write(
        "test_plain.py",
        """
        import sys

        def test_modules():
            ours = {name for name in sys.modules if name.startswith("retape.")}
            assert ours <= {"retape.pytest_plugin.entry", "retape.pytest_plugin",
                            "retape.pytest_plugin.folders", "retape.pytest_plugin.compatibility"}
        """,
    )
    project.run(passed=1)
