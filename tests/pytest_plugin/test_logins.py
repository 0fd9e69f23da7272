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


DOWNLOADING = """
    import functools, os, pathlib, httpx, pytest

    @functools.cache
    def tokenizer():
        if not (cache := pathlib.Path(os.environ["CACHE"])).exists():
            address = "http://openaipublic.blob.core.windows.net/encodings/words"
            cache.write_bytes(httpx.get(address).raise_for_status().content)

    @pytest.mark.retape
    @pytest.mark.parametrize("name", ["first", "second"])
    def test_it(name):
        tokenizer()
        httpx.get(f"{os.environ['URL']}/{name}").raise_for_status()
"""


@pytest.mark.slow
def test_a_download_replays_with_a_full_cache_and_an_empty_one_and_is_named_if_it_was_not_recorded(project, origin):
    project.write("test_shop.py", DOWNLOADING)
    live = {"CACHE": "laptop", "HTTP_PROXY": origin.url}
    project.record(env=live, passed=2)
    project.replay(env={"CACHE": "laptop"}, passed=2)
    project.replay("-k", "second", "-W", "default", env={"CACHE": "ci"}, passed=1)
    project.record(env=live, passed=2)
    assert "fill that cache (TIKTOKEN_CACHE_DIR)" in project.replay("-k", "first", env={"CACHE": "new"}, failed=1)
