"""Which format a cassette gets, and how a field is added to one."""

import subprocess
import sys

import pytest

from retape.errors import CassetteError, InputError
from retape.interchange.exporting import export
from retape.interchange.importing import Choice, import_file
from retape.regression.lineage import fork_header
from retape.settings.schema import Settings
from retape.store.framing import FORMATS, NEW_FORMAT
from retape.store.metadata import Seal
from retape.store.reader import open_cassette
from retape.store.writer import write_cassette
from support.command import ROOT
from support.tapes import event, varied_events, write


def test_a_new_cassette_has_the_format_of_new_recordings(tmp_path):
    assert open_cassette(str(write(tmp_path / "run.tape"))).format == NEW_FORMAT


@pytest.mark.parametrize("number", FORMATS)
def test_a_cassette_and_its_fork_have_the_format_that_the_header_names(tmp_path, access, number):
    path = write(tmp_path / "run.tape", access=access, format=number)
    cassette = open_cassette(str(path), access)
    assert (cassette.format, path.read_bytes()[11:13]) == (number, number.to_bytes(2))
    assert list(cassette.events()) == varied_events()
    write_cassette(fork := str(tmp_path / "fork.tape"), fork_header(cassette, "why"), cassette.events(), Seal())
    assert open_cassette(fork).format == number


@pytest.mark.parametrize("number", FORMATS)
@pytest.mark.parametrize("form", ["har", "otel"])
def test_an_export_is_imported_in_its_own_format(tmp_path, number, form):
    cassette = open_cassette(str(write(tmp_path / "run.tape", [event(1)], format=number)))
    export(cassette, out := str(tmp_path / "run.json"), form)
    import_file(out, back := str(tmp_path / "back.tape"), Settings(), Choice(), environ={})
    assert open_cassette(back).format == number


def test_an_export_of_a_higher_format_is_refused(tmp_path):
    (har := tmp_path / "run.har").write_text('{"log": {"entries": [], "_retape": {"version": 3}}}')
    with pytest.raises(InputError, match="newer Retape"):
        import_file(str(har), str(tmp_path / "run.tape"), Settings(), Choice(), environ={})


def test_an_unknown_format_is_never_written(tmp_path):
    with pytest.raises(CassetteError, match="no format 3"):
        write(tmp_path / "run.tape", format=3)
    assert list(tmp_path.iterdir()) == []


WITH_MORE_FIELDS = """
import sys
from dataclasses import dataclass, field, replace
import pytest
from retape.store import events, metadata

@dataclass(frozen=True)
class Header(metadata.Header):
    region: str | None = None

@dataclass(frozen=True)
class Seal(metadata.Seal):
    extras: dict[str, list[int]] = field(default_factory=dict)

@dataclass
class Event(events.Event):
    closer: events.Sender | None = None
    paths: list[str] = field(default_factory=list)

metadata.Header, metadata.Seal, events.Event = Header, Seal, Event
from retape.errors import CassetteError
from retape.store.reader import open_cassette
from retape.store.writer import CassetteWriter
from support.tapes import event, write

old, new = sys.argv[1:]
[before] = (opened := open_cassette(old)).events()
assert (opened.header.region, opened.seal.extras, before.closer, before.paths) == (None, {}, None, [])

written = [event(1), event(2, paths=["a"]), event(3, paths=["b"], closer=events.Sender.SERVER)]
writer = CassetteWriter(new, Header(region="UTC"))
writer.add(written[0]), writer.add(written[1])
writer.begin(replace(written[2], closer=None)), writer.end(written[2])
writer.seal(Seal(extras={"a": [1]}))
opened = open_cassette(new)
assert (opened.header.region, opened.seal.extras, list(opened.events())) == ("UTC", {"a": [1]}, written)
assert opened.entries[2].added["closer"] is events.Sender.SERVER

with pytest.raises(CassetteError, match="damaged"):
    open_cassette(write(new + ".wrong", [event(1, paths=[1])]))
"""


def test_a_field_added_to_a_dataclass_is_stored_and_checked_and_a_reader_without_it_ignores_it(tmp_path):
    old, new = write(tmp_path / "old.tape", [event(1)]), str(tmp_path / "new.tape")
    subprocess.run([sys.executable, "-c", WITH_MORE_FIELDS, old, new], cwd=ROOT / "tests", check=True)
    assert list(open_cassette(new).events()) == [event(1), event(2), event(3)]
