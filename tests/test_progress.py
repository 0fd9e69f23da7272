"""The line that counts long work."""

import io
import sys
from types import SimpleNamespace

import pytest

from retape import terminal


def written(monkeypatch, *, is_terminal, seconds_each, act=lambda item: None):
    stream, clock = io.StringIO(), [0.0]
    stream.isatty = lambda: is_terminal
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(terminal, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    for expected, item in zip("abc", terminal.progress("abc", "reading \x1b", 3), strict=True):
        assert item == expected
        act(item)
        clock[0] += seconds_each
    return stream.getvalue()


def test_long_work_is_counted_on_a_terminal_and_the_line_is_erased(monkeypatch):
    lines = written(monkeypatch, is_terminal=True, seconds_each=1).split("\r")
    assert lines == [r"retape: reading \x1b: 1 of 3", r"retape: reading \x1b: 2 of 3", " " * 28, ""]


@pytest.mark.parametrize(("is_terminal", "seconds_each"), [(False, 1), (True, 0.1)])
def test_a_pipe_and_short_work_get_nothing(monkeypatch, is_terminal, seconds_each):
    assert written(monkeypatch, is_terminal=is_terminal, seconds_each=seconds_each) == ""


def test_a_message_erases_the_count_first(monkeypatch):
    text = written(monkeypatch, is_terminal=True, seconds_each=1, act=terminal.say)
    assert text.endswith("2 of 3\r" + " " * 28 + "\rretape: c\n")
