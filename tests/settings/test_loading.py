"""Flags, then variables, then the nearest retape.toml."""

import pytest

from retape.settings.loading import load_settings


def test_a_flag_beats_a_variable_which_beats_the_nearest_file(tmp_path):
    (below := tmp_path / "project" / "below").mkdir(parents=True)
    (tmp_path / "retape.toml").write_text("keep = '1d'")
    (below.parent / "retape.toml").write_text("pace = 1\norder_wait = 1\norder = 'any'\nupstream_ca = 'ca.pem'")
    settings = load_settings({"pace": "3", "order": None}, below, {"RETAPE_PACE": "2", "RETAPE_ORDER_WAIT": "2"})
    assert (settings.pace, settings.order_wait, settings.order, settings.keep) == (3, 2, "any", None)
    assert settings.upstream_ca == str(below.parent / "ca.pem")


def test_a_byte_order_mark_and_crlf_make_no_difference(tmp_path):
    (tmp_path / "retape.toml").write_bytes(b'\xef\xbb\xbfpace = 2\r\n[[ignore]]\r\nheader = "range"\r\n')
    settings = load_settings({}, tmp_path, {})
    assert (settings.pace, len(settings.ignore)) == (2, 1)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"pase = 1", ["'pase'", "'pace'"]),
        (b"[[ignore]]\nhots = 'a'", ["[[ignore]] number 1", "'hots'"]),
        (b"[ignore]\nhost = 'a'", ["double brackets"]),
        (b"[[redact]]\npattern = '('", ["[[redact]] number 1", "pattern"]),
        (b"pace = -1", ["'pace'", "0 or more"]),
        (b"isolate = true", ["auto, on, off"]),
        (b"pace = ", ["not valid TOML", "line 1"]),
        (b"\xff\xfe\xfd", ["retape.toml"]),
    ],
)
@pytest.mark.slow
def test_a_bad_setting_is_named_before_anything_runs(retape, content, words):
    (retape.folder / "retape.toml").write_bytes(content + b"\n")
    told = retape.record(["touch", "ran"], expect=125).stderr
    assert all(word in told for word in words), told
    assert sorted(path.name for path in retape.folder.iterdir()) == ["retape.toml"]


def test_a_bad_variable_is_named(retape):
    assert "RETAPE_KEEP is 'soon'" in retape.record(["true"], env={"RETAPE_KEEP": "soon"}, expect=125).stderr
