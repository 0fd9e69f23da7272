import pytest

from retape.errors import SettingsError
from retape.matching.downloads import find_download
from retape.matching.report import Cause
from retape.matching.rules import OptionalRule
from retape.store.events import Request
from support.replays import Replay, post

POLL = Request.at("GET", "https://app.test/status")
START, STOP = post({"do": "start"}), post({"do": "stop"})
RULE = {"host": "app.test", "path": "/status"}


def unconsumed(replay):
    replay.misses.add_unconsumed()
    return [each.seq for each in replay.matcher.report.divergences]


@pytest.mark.parametrize(("polls", "answers"), [(0, []), (1, [2]), (2, [2, 3]), (4, [2, 3, 3, 3])])
def test_an_optional_call_may_come_any_number_of_times_and_the_number_is_listed(polls, answers):
    replay = Replay(START, POLL, POLL, STOP, optional=[RULE])
    assert [replay.ask(each) for each in (START, *[POLL] * polls, STOP)] == [1, *answers, 4]
    assert unconsumed(replay) == []
    listed = [(each["path"], each["expected"], each["received"]) for each in replay.tolerated]
    assert listed == [("calls", 2, polls)] * (polls != 2)


def test_a_poll_gets_what_the_server_said_at_this_point_of_the_run():
    replay = Replay(POLL, POLL, POLL, START, POLL, STOP, POLL, optional=[RULE])
    assert [replay.ask(each) for each in (POLL, START, POLL, POLL, STOP, POLL)] == [1, 4, 5, 5, 6, 7]


def test_a_poll_does_not_wait_for_ever_for_a_step_that_never_comes():
    replay = Replay(POLL, START, POLL, optional=[RULE])
    assert 3 in [replay.ask(POLL) for _ in range(150)]
    assert unconsumed(replay) == [2]


def test_an_optional_call_must_still_be_the_recorded_one_and_its_neighbours_stay_required():
    replay = Replay(START, POLL, optional=[RULE])
    assert replay.miss(Request.at("GET", "https://app.test/status?job=2")).seq == 2
    assert unconsumed(replay) == [2, 1]


def test_a_pattern_narrows_the_rule_to_some_of_an_endpoints_requests():
    assert unconsumed(Replay(START, STOP, optional=[{"host": "api.test", "pattern": '"start"'}])) == [2]


def test_an_oauth_token_may_be_cached_but_a_code_must_be_exchanged():
    def grant(name):
        return Request.at("POST", "https://id.test/oauth/token", [], f"grant_type={name}".encode())

    replay = Replay(grant("client_credentials"), grant("authorization_code"))
    assert unconsumed(replay) == [2]
    assert replay.matcher.report.divergences[0].cause is Cause.LOGIN
    assert unconsumed(Replay(grant("client_credentials"), format_=1)) == [1]


@pytest.mark.parametrize(
    ("method", "url", "is_download"),
    [
        ("GET", "https://openaipublic.blob.core.windows.net/encodings/o200k_base.tiktoken", True),
        ("HEAD", "https://huggingface.co/org/model/resolve/main/config.json", True),
        ("GET", "https://mirror.test/@scope/plugin/-/plugin-1.0.0.tgz", True),
        ("GET", "https://mirror.test/pypi/crewai/json", True),
        ("POST", "https://npm.test/-/npm/v1/security/advisories/bulk", True),
        ("PUT", "https://npm.test/@scope%2fplugin", False),
        ("POST", "https://npm.test/-/npm/v1/tokens", False),
        ("GET", "https://models.opencode.ai/api.json", True),
        ("GET", "https://github.com/org/tool/releases/download/1.0/tool.tar.gz", True),
        ("GET", "https://github.com/org/tool/releases", False),
        ("PUT", "https://mirror.test/@scope/plugin/-/plugin-1.0.0.tgz", False),
        ("GET", "https://shop.test/exports/orders.tgz", False),
        ("GET", "https://huggingface.co/api/whoami-v2", False),
        ("GET", "https://raw.githubusercontent.com/org/repo/main/README.md", False),
    ],
)
def test_a_download_that_libraries_cache_may_be_left_out_and_other_calls_to_its_host_may_not(method, url, is_download):
    request = Request.at(method, url, [], b"")
    assert unconsumed(Replay(request)) == ([] if is_download else [1])
    assert (find_download(f"{method} {url.removeprefix('https://')}") is not None) is is_download
    assert unconsumed(Replay(request, format_=1)) == [1]


def test_a_rule_for_everything_is_refused():
    with pytest.raises(SettingsError, match="every request"):
        OptionalRule.read({"method": "GET"}, "retape.toml")
