import base64
import io
import itertools
import json
import tarfile
import uuid
import zipfile
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText

import pytest

from retape.store.events import Request
from support.replays import Replay, post

URL = "https://api.test/upload"
YEARS = itertools.count(1990)


def mail(text):
    message = MIMEMultipart()
    message["To"] = "ops@example.com"
    message.attach(MIMEText(f"Grüße, {text}", _charset="utf-8"))
    return message.as_bytes()


def zipped(text):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("a.txt", (next(YEARS), 1, 1, 0, 0, 0)), text, zipfile.ZIP_DEFLATED)
    return data.getvalue()


def tarred(text):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("a.txt")
        member.size, member.mtime = len(text), next(YEARS)
        archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


def multipart(head, content, end=b"\r\n"):
    edge = uuid.uuid4().hex.encode()
    body = end.join([b"--" + edge, head, b"", content, b"--" + edge + b"--", b""])
    return f"multipart/mixed; boundary={edge.decode()}", body


def sent(media, body):
    return Request.at("POST", URL, [("content-type", media)], body)


def nested(text):
    media, body = multipart(b"Content-Type: application/http", f"DELETE /items/{text}".encode())
    return sent(*multipart(f"Content-Type: {media}".encode(), body))


CONTAINERS = {
    "mail in base64": lambda text: post({"raw": base64.urlsafe_b64encode(mail(text)).decode()}),
    "mail in a string": lambda text: post({"raw": mail(text).decode()}),
    "mail as the body": lambda text: sent("message/rfc822", mail(text)),
    "zip": lambda text: sent("application/zip", zipped(text)),
    "zip in base64": lambda text: post({"ZipFile": base64.b64encode(zipped(text)).decode()}),
    "zip in a form": lambda text: sent(*multipart(b'Content-Disposition: form-data; filename="a.zip"', zipped(text))),
    "tgz": lambda text: sent("application/gzip", tarred(text)),
    "nested multipart": nested,
    "google batch": lambda text: sent(*multipart(f"Content-ID: <{uuid.uuid4()} + 1>".encode(), text.encode(), b"\n")),
}


@pytest.mark.parametrize("pack", CONTAINERS.values(), ids=CONTAINERS)
def test_a_container_is_compared_by_its_content(pack):
    assert Replay(pack("alpha")).ask(pack("alpha")) == 1
    [difference] = Replay(pack("alpha")).miss(pack("omega")).differences
    assert "alpha" in difference.expected and "omega" in difference.received
    assert Replay(pack("alpha"), format_=1).ask(pack("alpha")) is None


def test_another_recipient_counts():
    def send(to):
        return post({"raw": base64.b64encode(mail("hi").replace(b"ops@", to)).decode()})

    assert Replay(send(b"ops@")).miss(send(b"ceo@")).differences[0].path == "body.raw.base64.headers.to"


@pytest.mark.parametrize("pack", [zipped, tarred, mail])
def test_a_container_that_is_cut_short_is_compared_whole(pack):
    cut = pack("alpha")[:-12]
    assert Replay(sent("x/y", cut)).ask(sent("x/y", cut)) == 1
    assert Replay(sent("x/y", cut)).ask(sent("x/y", cut[:-1])) is None


def test_an_archive_that_expands_past_the_limit_is_not_opened():
    replay = Replay()
    assert replay.matcher.read(sent("application/zip", zipped("0" * (33 << 20)))).form["format"] == "bytes"


def test_a_schemas_required_is_a_set_and_any_other_list_is_not():
    def ask(required, data=("a", "b")):
        schema = {"properties": {"a": {}, "b": {}}, "required": required}
        return post({"tools": [{"input_schema": schema}], "required": data, "note": json.dumps(data)})

    assert Replay(ask(["a", "b"])).ask(ask(["b", "a"])) == 1
    assert Replay(ask(["a", "b"])).ask(ask(["a"])) is None
    assert Replay(ask(["a", "b"])).ask(ask(["a", "b"], ("b", "a"))) is None


def test_a_parts_disposition_counts():
    inline, attached = (sent(*multipart(b"Content-Disposition: " + each, b"hi")) for each in (b"inline", b"attachment"))
    assert Replay(inline).ask(attached) is None
