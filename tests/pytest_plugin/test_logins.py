import pytest

CACHED = """
    import functools, os, httpx, pytest

    @functools.cache
    def log_in():
        httpx.post(os.environ["URL"] + "/login", json={"user": os.environ.get("WHO", "ada")}).raise_for_status()

    @pytest.mark.retape
    @pytest.mark.parametrize("name", ["first", "second"])
    def test_it(name):
        log_in()
        httpx.get(f"{os.environ['URL']}/{name}").raise_for_status()
"""


@pytest.mark.slow
def test_a_test_run_alone_gets_the_login_that_an_earlier_one_recorded(project):
    project.write("test_shop.py", CACHED)
    project.record(passed=2)
    assert "/login is not in this test's cassette" in project.replay("-k", "second", "-W", "default", passed=1)
    assert "looks like a login" in project.replay("-k", "second", env={"WHO": "eve"}, failed=1)
