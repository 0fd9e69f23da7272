"""Whatever a file holds, importing it gives a cassette that can be read, or a clear refusal and no file."""

import copy
import functools
import gzip
import json
import random
import resource
import sys

import brotli
import pytest
import yaml
from mitmproxy.io import tnetstring
from mitmproxy.test import tflow

from retape.analysis.story import read_story
from retape.errors import RetapeError
from retape.interchange.exporting import export
from support import steps, tapes
from support.interchange import VCR, chat_span, entry, har, imported, otlp, pairs, said, span

MEMORY_CAP = 600 << 20
ROUNDS = 200
ODD_VALUES = [
    None, True, -1, 0, 99999, 1 << 70, 1e300, -1e300, float("nan"), "", "x", "\ud800", "[", "http://[", "https://é..test:99999",
    "9999-12-31T23:59:59-23:59", [], [[]], [None], {}, {"a": {}}, [{"type": "tool_call"}], '[{"parts": [{"type": 1}]}]',
]  # fmt: skip


def zeros(compress, megabytes):
    return compress(bytes(1 << 20)) * megabytes


def vcr_with_body(data, coding):
    document = yaml.safe_load(VCR)
    document["interactions"][0]["response"] |= {"body": {"string": data}, "headers": {"content-encoding": [coding]}}
    return yaml.safe_dump(document).encode()


def brotli_bomb():
    squeezer = brotli.Compressor(quality=2)
    return b"".join(squeezer.process(bytes(1 << 20)) for _ in range(100)) + squeezer.finish()


def laughs(spell):
    levels = [f"l{n + 1}: &l{n + 1} {spell(', '.join([f'*l{n}'] * 9))}" for n in range(30)]
    return "\n".join(["l0: &l0 {a: ha}", *levels, "interactions: *l30"]).encode()


def nested_netstring(depth):
    return functools.reduce(lambda inner, _: b"%d:%b]" % (len(inner), inner), range(depth), b"0:~")


HOSTILE = {
    "gzip-bomb": (lambda: zeros(gzip.compress, 2048), "expands to more than"),
    "gzip-bomb-of-lists": (lambda: gzip.compress(b"[" + b"[]," * 10_000_000 + b"0]"), "does not fit in the memory"),
    "body-bomb": (lambda: vcr_with_body(zeros(gzip.compress, 100), "gzip"), "expands to more than"),
    "brotli-bomb": (lambda: vcr_with_body(brotli_bomb(), "br"), "expands to more than"),
    "aliases": (lambda: laughs(lambda items: f"[{items}]"), "expands to more than"),
    "merged-aliases": (lambda: laughs(lambda items: f"{{<<: [{items}]}}"), "expands to more than"),
    "alias-of-itself": (lambda: b"interactions: &a [*a]", "names what holds it"),
    "deep-yaml": (lambda: b"interactions: " + b"[" * 1_000_000, "nested more than 200 deep"),
    "deep-by-aliases": (
        lambda: (
            b"a0: &a0 []\n" + b"".join(b"a%d: &a%d [*a%d]\n" % (n + 1, n + 1, n) for n in range(999)) + b"interactions:"
        ),
        "nested more than 200 deep",
    ),
    "deep-json": (lambda: b'{"log":' * 1_000_000, "nested more than 200 deep"),
    "python-tag": (lambda: b"interactions: !!python/object/apply:os.mkdir [ran]", "only plain data is read"),
    "long-number": (lambda: b'{"log": ' + b"9" * 100_000 + b"}", "thousands of digits"),
    "base-60": (lambda: b"interactions: 1" + b":59" * 300_000, "interactions is not a list"),
    "declared-length": (lambda: b"999999999999:4:type;", "flow 1 is cut short"),
    "negative-lengths": (lambda: b"603:0:~" + b"-1:" * 100 + b"]" * 301, "flow 1 is cut short"),
    "deep-flow": (lambda: nested_netstring(5000), "flow 1 is cut short"),
    "cut-har": (lambda: json.dumps(har(entry())).encode()[:-30], "is cut short at line 1"),
    "cut-gzip": (lambda: gzip.compress(VCR.encode() * 3)[:-8], "cut short"),
    "lfs-pointer": (lambda: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.slow
def test_bombs_are_refused_under_a_memory_cap(retape):
    (retape.folder / "in").mkdir()
    for name, (make, _) in HOSTILE.items():
        (retape.folder / "in" / f"{name}.har").write_bytes(make())

    done = retape("import", "in", "out", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP,) * 2))

    assert done.returncode == 125 and f"{len(HOSTILE)} files failed" in done.stderr, done.stderr
    for name, (_, problem) in HOSTILE.items():
        (line,) = [line for line in done.stderr.splitlines() if f"in/{name}.har" in line]
        assert problem in line
    assert not list(retape.folder.rglob("*.tape")) and not (retape.folder / "ran").exists()


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


def own_export(folder):
    cassette = steps.open_cassette(str(tapes.write(folder / "old.tape", labels={"a": "b"})))
    export(cassette, str(folder / "old.har"), "har")
    return json.loads((folder / "old.har").read_text())


def browser_har(folder):
    sent = {"method": "POST", "headers": pairs(content_type="a/b; charset=utf-8"), "postData": {"text": "x"}}
    talk = [{"type": "send", "time": 1.0, "opcode": 1, "data": "x"}]
    return har(entry(request=sent, timings={"receive": 1}), entry(response={"status": 101}, _webSocketMessages=talk))


def trace(folder):
    call = {"type": "tool_call", "id": "c", "name": "f", "arguments": {}}
    asked = {
        "server.address": "a.test",
        "server.port": 1,
        "gen_ai.request.seed": 1,
        "gen_ai.tool.definitions": [{"name": "f"}],
    }
    tool = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "f",
        "gen_ai.tool.call.arguments": {},
        "gen_ai.tool.call.result": 1,
    }
    failed = chat_span(3, [said("user", "Hi")], None, {"error.type": "429"}, status={"code": 2, "message": "No."})
    return otlp(chat_span(1, [said("user", "Hi")], said("assistant", call), asked), span(2, tool), failed)


def flows(folder):
    return [tflow.tflow(resp=True).get_state(), tflow.twebsocketflow().get_state(), tflow.tflow(err=True).get_state()]


def spell_flows(states):
    return b"".join(map(tnetstring.dumps, states))


@pytest.mark.parametrize(
    ("make", "spell"),
    [
        (own_export, json.dumps),
        (browser_har, json.dumps),
        (trace, json.dumps),
        (lambda folder: yaml.safe_load(VCR), yaml.safe_dump),
        (flows, spell_flows),
    ],
    ids=["export", "har", "trace", "vcrpy", "flows"],
)
@pytest.mark.slow
def test_a_mangled_file_is_imported_or_clearly_refused(tmp_path, make, spell):
    chance, sample = random.Random(5), make(tmp_path)
    outcomes = []
    for round_ in range(ROUNDS):
        document = copy.deepcopy(sample)
        if round_ % 4:
            holder, key = chance.choice(list(places(document)))
            holder[key] = chance.choice(
                [value for value in ODD_VALUES if spell is not spell_flows or value != "\ud800"]
            )
        data = spell(document)
        data = bytearray(data.encode() if isinstance(data, str) else data)
        if not round_ % 4:
            data[chance.randrange(len(data))] = chance.randrange(256)
        (tmp_path / "run.tape").unlink(missing_ok=True)
        try:
            cassette, _ = imported(tmp_path, bytes(data))
        except RetapeError as refusal:
            assert "input" in str(refusal) and not (tmp_path / "run.tape").exists(), refusal
            outcomes.append("refused")
        else:
            assert len(read_story(cassette).steps) == len(cassette.entries)
            export(cassette, str(tmp_path / "again"), "otel")
            outcomes.append("imported")

    assert {*outcomes} == {"refused", "imported"}
