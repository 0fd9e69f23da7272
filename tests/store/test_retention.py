import time

import pytest

from retape.errors import CassetteError
from retape.store.access import Access
from retape.store.marks import add_mark
from retape.store.metadata import HOLD, RELEASE, Header, Parent
from retape.store.reader import open_cassette
from retape.store.retention import Pruning
from retape.store.writer import CassetteWriter
from support.tapes import unseal, write

PAST, FUTURE = 1e9, 1e10


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    return tmp_path


def tape(path, expires=PAST, parent=None, **options):
    parent = parent and Parent(parent, "sha256:0", "what if")
    return write(path, [], run_id=path.stem, expires=expires, parent=parent, **options)


def due(library, *cases):
    return sorted(holding.name for holding in Pruning(str(library), cases, time.time()).holdings if holding.due)


def test_keep_sets_an_expiry_and_prune_removes_only_when_told(retape, project, printed):
    start = time.time()
    retape.record(["true"], "--keep", "30d", tape="runs/month.tape")
    assert start <= open_cassette("runs/month.tape").header.expires - 30 * 86400 <= time.time()
    old, forever = tape(project / "runs/2001/old.tape"), tape(project / "runs/forever.tape", None)
    listed = retape("prune", "runs", expect=0)
    assert (
        listed.stdout == "would remove runs/2001/old.tape, expired 2001-09-09T01:46:40Z\n" and "--yes" in listed.stderr
    )
    assert old.exists()
    assert printed("prune", "runs", "--yes") == {
        "due": [{"cassette": "runs/2001/old.tape", "expires": "2001-09-09T01:46:40Z", "removed": True}],
        "spared": [],
        "total": 3,
    }
    assert not old.exists() and forever.exists() and (project / "runs/month.tape").exists()


def test_prune_says_why_it_spares_each_and_needs_no_key(retape, project, keys, printed):
    locked = Access(recipients=(keys.reader_public,))
    for name in ("held", "released", "cased", "parent", "damaged", "encrypted"):
        tape(project / f"runs/{name}.tape", access=locked)
    unseal(tape(project / "runs/killed.tape"))
    tape(project / "runs/fork.tape", FUTURE, "parent", access=locked)
    for name, mark in (("held", HOLD), ("released", HOLD), ("released", RELEASE)):
        add_mark(f"runs/{name}.tape", mark, "a bug")
    retape.write("cases/refund.toml", 'cassette = "../runs/cased.tape"')
    retape.write("runs/notes.tape", "not a cassette")
    with open("runs/damaged.tape", "ab") as file:
        file.write(b"\n")
    spared = {each["cassette"][5:-5]: each["reason"] for each in printed("prune", "runs", "--yes")["spared"]}
    causes = {"held": "a bug", "cased": "refund.toml", "parent": "fork.tape", "damaged": "damaged", "notes": "not a"}
    assert spared.keys() == causes.keys() and all(causes[name] in spared[name] for name in causes)
    assert {path.stem for path in project.glob("runs/*")} == {*causes, "fork"}


def test_the_whole_lineage_of_a_kept_fork_stays_wherever_the_fork_is(project):
    for name, parent in [("a", None), ("b", "a"), ("x", None), ("y", "x"), ("p", None), ("q", "p")]:
        tape(project / f"runs/{name}.tape", parent=parent)
    tape(project / "elsewhere/c.tape", parent="b")
    add_mark("runs/q.tape", HOLD)
    assert due("runs") == ["x.tape", "y.tape"]
    assert [holding.name for holding in Pruning("runs", (), time.time()).carry_out()] == ["y.tape", "x.tape"]


@pytest.mark.parametrize(
    "case",
    [
        b'cassette = "../runs/./a.tape"',
        'cassette = "../runs/a.tape"\r\n'.encode("utf-16"),
        b"cassette = '..\\runs\\a.tape'",
        b'cassette = "link.tape"',
        b'cassette = "../runs/a.tape"\n<<<<<<< a merge went wrong',
    ],
)
def test_a_case_protects_its_cassette_however_it_is_spelled(project, case):
    tape(project / "runs/a.tape"), tape(project / "runs/b.tape")
    (project / "cases").mkdir()
    (project / "cases/link.tape").symlink_to("../runs/a.tape")
    (project / "cases/case.toml").write_bytes(case)
    assert due("runs") == ["b.tape"]


def test_cases_outside_the_project_count_when_named(project, tmp_path_factory):
    cases = tmp_path_factory.mktemp("cases")
    (cases / "case.toml").write_text(f'cassette = "{tape(project / "runs/a.tape")}"')
    assert (due("runs"), due("runs", str(cases))) == (["a.tape"], [])
    with pytest.raises(CassetteError, match="cannot list typo"):
        due("runs", "typo")


def test_the_cassettes_of_a_test_file_stay_while_it_exists(project):
    for name in ("test_here/test_a.tape", "test_gone/test_a.tape", "fixture.client.tape"):
        tape(project / "tests/cassettes" / name)
    (project / "tests/test_here.py").touch()
    assert due("tests/cassettes") == ["test_gone/test_a.tape"]


def test_a_link_is_left_alone_and_so_is_what_it_leads_to_outside_the_library(project):
    tape(project / "runs/a.tape")
    (project / "runs/link.tape").symlink_to(tape(project / "archive/b.tape"))
    (project / "runs/folder").symlink_to(project / "archive")
    assert due("runs") == ["a.tape"]


def test_a_recording_in_progress_stays(project):
    writer = CassetteWriter("runs/a.tape", Header(expires=PAST))
    assert due("runs") == []
    writer.close()
    assert due("runs") == ["a.tape"]


def test_a_hold_that_comes_while_pruning_saves_the_fork_and_its_parent(project):
    parent, fork = tape(project / "runs/a.tape"), tape(project / "runs/b.tape", parent="a")
    pruning = Pruning("runs", (), time.time())
    add_mark(str(fork), HOLD, "just in time")
    with pytest.raises(CassetteError, match="just in time"):
        list(pruning.carry_out())
    assert parent.exists() and fork.exists()
