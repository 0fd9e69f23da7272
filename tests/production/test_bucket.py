"""Recording to a bucket that refuses uploads, and then takes them."""

import json

import pytest

from support.command import wait_for
from support.seaweed import Seaweed
from support.servers import ask

pytestmark = pytest.mark.slow


@pytest.fixture
def bucket(tmp_path_factory):
    server = Seaweed(tmp_path_factory.mktemp("s3"))
    yield server
    server.stop()


def test_an_upload_is_retried_and_what_a_killed_recorder_left_is_sent_by_the_next(retape, record, server, bucket):
    variables = bucket.environ("recorder") | {"RETAPE_HOME": str(retape.folder / "home"), "AWS_CONFIG_FILE": "absent"}
    first = record(server, to="s3://tapes/live", env=variables)
    assert ask(first.port, "/call/ann").status == 200
    wait_for(lambda: first.metrics()["upload_errors_total"])
    assert first.metrics()["outbox_bytes"] and first.lines("upload_failed")
    first.kill()

    second = record(server, to="s3://tapes/live", env=variables)
    assert ask(second.port, "/call/bob").status == 200
    wait_for(lambda: second.metrics()["upload_errors_total"] and second.metrics()["cassettes_total"])
    recorder = "arn:aws:iam::000000000000:user/recorder"
    grant = {"Effect": "Allow", "Principal": recorder, "Action": "s3:PutObject", "Resource": "arn:aws:s3:::tapes/*"}
    bucket.client.put_bucket_policy(Bucket="tapes", Policy=json.dumps({"Version": "2012-10-17", "Statement": [grant]}))
    wait_for(lambda: second.metrics()["uploads_total"] == 2, 120)
    assert second.metrics()["outbox_bytes"] == 0 and not list(retape.folder.glob("home/outbox/*/*"))
    second.stop()

    variables |= bucket.environ()
    listed = retape("ls", "s3://tapes/live", "--label", "path=/call/ann", env=variables, expect=0).stdout
    [url] = [word for word in listed.split() if word.startswith("s3://")]
    assert retape.replay(server, tape=url, env=variables).report["matched"] == 3
