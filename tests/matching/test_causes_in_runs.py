"""Unchanged agents whose requests depend on time, run through the command."""

import sys
import time

import pytest

pytestmark = pytest.mark.slow

RACES = {
    "threads": """
        with ThreadPoolExecutor() as pool:
            order = [each.result() for each in as_completed([pool.submit(remote), pool.submit(local)])]
    """,
    "asyncio": """
        async def main():
            calls = [asyncio.to_thread(remote), asyncio.sleep(1, "local")]
            return [await each for each in asyncio.as_completed(calls)]
        order = asyncio.run(main())
    """,
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows what the agent waits for")
@pytest.mark.parametrize("race", RACES.values(), ids=RACES)
def test_an_instant_answer_does_not_overtake_a_local_tool(retape, origin, race):
    origin.handler = lambda request: (request.path == "/slow" and time.sleep(2.5), "")[1]
    agent = retape.agent(f"""
        import asyncio, time, urllib.request
        from concurrent.futures import ThreadPoolExecutor, as_completed
        remote = lambda: urllib.request.urlopen("{origin.url}/slow") and "remote"
        local = lambda: time.sleep(1) or "local"
        {race}
        urllib.request.urlopen("{origin.url}/results", ",".join(order).encode())
        print(order)
    """)
    assert retape.round_trip(agent, origin).stdout == "['local', 'remote']\n"


@pytest.mark.parametrize("version", ["s3", "s3v4"])
def test_a_presigned_url_passes_unless_its_object_or_lifetime_changes(retape, origin, version):
    agent = retape.agent(f"""
        import json, os, urllib.request, boto3, botocore.config
        s3 = boto3.client("s3", "us-east-1", endpoint_url="{origin.url}",
                          config=botocore.config.Config(signature_version="{version}"))
        target = {{"Bucket": "files", "Key": os.environ.get("OBJECT", "a.pdf")}}
        url = s3.generate_presigned_url("get_object", target, int(os.environ.get("LIFE", 3600)))
        urllib.request.urlopen(url)
        urllib.request.urlopen("{origin.url}/mail", json.dumps({{"text": f"Get it at {{url}} today"}}).encode())
    """)
    retape.environ |= {"AWS_ACCESS_KEY_ID": "AKIAIOSFODNN7EXAMPLE", "AWS_SECRET_ACCESS_KEY": "q8Zr3LmT" * 5}
    retape.record(agent)
    retape.environ["RETAPE_CLOCK"] = "real"
    time.sleep(1)  # A URL is signed for a whole second.
    assert "clock" in [each["rule"] for each in retape.replay(agent).report["tolerated"]]
    retape.replay(agent, env={"OBJECT": "b.pdf"}, expect=123)
    retape.replay(agent, env={"LIFE": "7200"}, expect=123)
