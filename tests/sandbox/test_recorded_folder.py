"""An indexer that counts a file's path towards the size of its chunks, replayed in another folder."""

import os
import shutil
from dataclasses import replace

import pytest

from retape.runner.recorded_folder import project_alias
from retape.sandbox.areas import Areas
from retape.store.body import Body
from retape.store.reader import open_cassette
from retape.store.writer import write_cassette
from support.world import python

INDEXER = python("""
    import json, os, sys, textwrap, urllib.request
    path = os.path.abspath("essay")
    chunks = [f"file_path: {path}  {text}" for text in textwrap.wrap(open(path).read(), 400 - len(path))]
    body = json.dumps({"model": "m", "input": chunks}).encode()
    urllib.request.urlopen("http://api.example.test/v1/embeddings", body).read()
    open("index", "w").write(os.getcwd())
    if beside := os.environ.get("BESIDE"):
        open(beside, "w").close()
""")


def recorded_elsewhere(user, *flags):
    """Records in one folder and moves on to a copy with a longer path. Gives both."""
    old, new = user.folder / "a", user.folder / "a-much-longer-name-than-that"
    user.run(["sh", "-ec", "mkdir a; seq 300 > a/essay"])
    top, user.folder = user.folder, old
    assert user.record(INDEXER, *flags).code == 0
    user.folder = top
    user.run(["sh", "-ec", f"rm a/index; cp -a a {new.name}"])
    user.folder = new
    return old, new


@pytest.mark.slow
@pytest.mark.parametrize(("who", "is_gone"), [("user", True), ("user", False), ("root", True)])
def test_the_indexer_runs_under_its_recorded_path_and_writes_to_today_s_folder(request, who, is_gone):
    user = request.getfixturevalue(who)
    old, new = recorded_elsewhere(user)
    if is_gone:
        shutil.rmtree(old)
    user.variables["BESIDE"] = str(beside := old.with_name("beside"))
    replayed = user.replay(INDEXER)
    assert (replayed.code, replayed.report["matched"]) == (0, 1), replayed.err
    assert (new / "index").read_text() == str(old)
    assert (old.exists(), (old / "index").exists(), beside.exists()) == (not is_gone, False, True)
    (new / "essay").write_text("another essay")
    changed = user.replay(INDEXER)
    assert changed.code == 123 and "moves the cuts" not in changed.err


@pytest.mark.slow
def test_with_a_snapshot_its_writes_are_still_thrown_away(user):
    old, new = recorded_elsewhere(user, "--snapshot")
    shutil.rmtree(old)
    user.variables["BESIDE"] = str(beside := old.with_name("beside"))
    replayed = user.replay(INDEXER)
    assert replayed.code == 0 and "warning" not in replayed.err, replayed.err
    assert [(each["path"], each["asRecorded"]) for each in replayed.report["files"]["changes"]] == [("index", True)]
    assert not any(path.exists() for path in (old, beside, new / "index"))


@pytest.mark.slow
@pytest.mark.parametrize("who", ["user", "root"])
def test_a_path_from_another_system_is_made_without_touching_the_disk(request, who):
    user = request.getfixturevalue(who)
    old, new = recorded_elsewhere(user)
    foreign = "/Users-of-a-Mac/".ljust(len(str(old)), "x")
    cassette = open_cassette(tape := str(new / "run.tape"))
    (event,) = cassette.events()
    request = replace(event.request, body=Body.of(event.request.body.read().replace(bytes(old), foreign.encode())))
    header = replace(cassette.header, places=cassette.header.places | {"working folder": foreign}, normalisation="")
    write_cassette(tape, header, [replace(event, request=request)], cassette.seal, force=True)
    os.chmod(tape, 0o644)
    replayed = user.replay(INDEXER)
    assert (replayed.code, replayed.report["matched"]) == (0, 1), replayed.err
    assert ((new / "index").read_text(), os.path.exists("/Users-of-a-Mac")) == (foreign, False)


@pytest.mark.slow
def test_without_a_namespace_the_divergence_names_the_cause(user):
    old, _ = recorded_elsewhere(user)
    replayed = user.replay(INDEXER, "--isolate", "off")
    assert replayed.code == 123 and f"moves the cuts. Replay in {old}," in replayed.err


def test_a_cassette_cannot_put_the_project_over_what_the_command_needs(tmp_path):
    (work := tmp_path / "ci/repo/app").mkdir(parents=True)
    (work.parent / ".git").mkdir()
    areas = Areas(work, {"HOME": str(home := tmp_path / "home/ada"), "TMPDIR": str(tmp_path / "temp")})
    assert project_alias("/Users/ada/shop/app", areas) == "/Users/ada/shop"
    assert project_alias("/usr/src/shop/app", areas) == "/usr/src/shop"
    for folder in ("", "/usr/lib", "/etc", "/proc/1", "/x/../etc", "C:/shop", home.parent, home / ".ssh", work):
        assert project_alias(f"{folder}/app", areas) is None, folder
    assert project_alias("/Users/ada/shop/other", areas) is None
