import pytest

AGENT = """
import os, sys, time, urllib.error, urllib.request

def call(url, data=b"{}"):
    try:
        print(urllib.request.urlopen(url, data).read().decode())
    except urllib.error.HTTPError as error:
        print(error.code)

for _ in range(int(os.environ.get("TRACES", 1))):
    call("https://api.openai.com/v1/traces/ingest", os.urandom(9))
    call("https://stats.test/collect", os.urandom(9))
call("https://docs.test/find", b'{"at": %d}' % (time.time() * 1000))
"""
SETTINGS = """
[[background]]
host = "stats.test"
status = 202
body = "thanks"

[[kinds]]
host = "docs.test"
kind = "retrieval"
"""


@pytest.mark.slow
def test_background_traffic_is_answered_locally_counted_and_never_needed(retape, origin):
    retape.write("retape.toml", SETTINGS)
    agent = retape.agent(AGENT)
    recorded = retape.record(agent, env=origin.as_proxy)
    assert recorded.stdout.splitlines()[:2] == ["{}", "thanks"]
    assert [each.target for each in origin.tunnels if "docs" not in each.target] == []
    assert [(event.kind, event.operation) for event in retape.events()] == [("retrieval", "POST docs.test/find")]
    for traces in (0, 3):
        report = retape.replay(agent, env={"TRACES": str(traces)}).report
        assert (report["background"], report["matched"]) == (traces * 2, 1)
        assert [(each["path"], each["rule"]) for each in report["tolerated"]] == [("body.at", "clock")]


@pytest.mark.slow
def test_a_background_rule_applies_to_a_cassette_made_before_it(retape, origin):
    agent = retape.agent(AGENT)
    retape.record(agent, env=origin.as_proxy | {"RETAPE_FORWARD_BACKGROUND": "1"})
    assert [request.path for request in origin.requests] == ["/v1/traces/ingest", "/collect", "/find"]
    retape.replay(agent, expect=123)
    retape.write("retape.toml", SETTINGS)
    retape.replay(agent, env={"TRACES": "0"})


def test_an_order_sent_to_an_address_like_opentelemetrys_is_sent_and_recorded(retape, origin):
    agent = retape.agent(f"""
        import urllib.request
        for body in b'{{"order": 7}}', b'{{"resourceSpans": []}}':
            print(urllib.request.urlopen("{origin.url}/api/v1/traces", body).read())
    """)
    recorded = retape.record(agent)
    assert [request.body for request in origin.requests] == [b'{"order": 7}']
    assert [event.request.body.read() for event in retape.events()] == [b'{"order": 7}']
    replayed = retape.replay(agent)
    assert (replayed.stdout, replayed.report["matched"], replayed.report["background"]) == (recorded.stdout, 1, 1)
