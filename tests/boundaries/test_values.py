import collections
import dataclasses
import datetime as dt
import enum
import errno
import ipaddress
import json
import pathlib
import sqlite3
import subprocess
import sys
import typing
import uuid
from decimal import Decimal
from zoneinfo import ZoneInfo

import httpx
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retape.boundaries.raised import decode_error, encode_error
from retape.boundaries.values import decode, encode


class Colour(enum.StrEnum):
    RED = "red"


class Point(typing.NamedTuple):
    x: int
    y: Decimal


@dataclasses.dataclass(frozen=True, slots=True)
class Line:
    ends: tuple[Point, Point]
    colour: Colour = Colour.RED


class Page[T](pydantic.BaseModel, extra="allow"):
    items: list[T]
    next_url: pydantic.HttpUrl | None = pydantic.Field(None, alias="nextUrl")
    cents: typing.Annotated[int, pydantic.AfterValidator(lambda value: value * 100)] = 0


def again(value):
    return decode(json.loads(json.dumps(encode(value), allow_nan=False)))


LINE = Line((Point(1, Decimal("1.10")), Point(2**80, Decimal(0))))


@pytest.mark.parametrize(
    "value",
    [
        LINE,
        Page[Line](items=[LINE], nextUrl="https://a.test/2", cents=4, more=(1,)),
        pydantic.RootModel[list[int]]([1]),
        {"$type": "tuple", "value": []},
        {(1, 2): {3}, None: frozenset()},
        collections.Counter("aab"),
        collections.OrderedDict(b=1, a=2),
        dt.datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Oslo"), fold=1),
        [dt.date(2026, 1, 2), dt.time(3, 4), dt.timedelta(-1, 2, 3), dt.UTC, float("-inf"), 1j, bytearray(b"a")],
        [uuid.UUID(int=7), pathlib.Path("a/b"), ipaddress.ip_network("10.0.0.0/8"), b"\xff", "\ud800"],
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_comes_back_as_its_own_type(value):
    assert repr(again(value)) == repr(value)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary() | st.dates()
KEYS = SCALARS | st.sampled_from(["$type", "$set", "value"])


@given(st.recursive(SCALARS, lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(KEYS, inner)))
@pytest.mark.slow
def test_any_nest_of_built_in_values_comes_back(value):
    assert repr(again(value)) == repr(value)


def test_a_model_remembers_which_fields_were_set():
    assert again(Page[int](items=[1])).model_dump(exclude_unset=True) == {"items": [1]}


def test_a_class_made_in_a_function_is_found():
    @dataclasses.dataclass
    class Local:
        n: int

        def __post_init__(self):
            self.n, self.double = self.n + 1, self.n * 2

    assert vars(again(Local(3))) == {"n": 4, "double": 6}


def test_a_cassette_cannot_import_a_module_or_build_any_other_class(tmp_path):
    with pytest.raises(LookupError, match="not loaded"):
        decode({"$type": "this:Anything"})
    assert "this" not in sys.modules
    with pytest.raises(TypeError, match="not a dataclass"):
        decode({"$type": "subprocess:Popen", "value": ["touch", str(tmp_path / "ran")]})
    assert not (tmp_path / "ran").exists()


def test_a_class_that_has_gained_a_field_says_so():
    with pytest.raises(ValueError, match="gained the field 'ends'"):
        decode({"$type": encode(LINE)["$type"]})


def test_what_cannot_be_kept_is_named():
    loop = []
    loop.append(loop)
    for value, words in ((loop, "contains itself"), ({"a": [object()]}, "of type object")):
        with pytest.raises(TypeError, match=words):
            encode(value)


class Refused(ValueError):
    def __init__(self, *, amount):
        super().__init__(f"{amount} is too much")
        self.amount = amount


def raised_by(function):
    with pytest.raises(BaseException) as caught:
        function()
    return caught.value


@pytest.mark.parametrize(
    ("error", "attribute"),
    [
        (KeyError("x"), "args"),
        (Refused(amount=Decimal(4)), "amount"),
        (FileNotFoundError(errno.ENOENT, "gone", "a.txt"), "errno"),
        (SystemExit(3), "code"),
        (subprocess.CalledProcessError(2, ["ls"], b"out"), "returncode"),
        (raised_by(lambda: json.loads("{")), "pos"),
        (raised_by(lambda: b"\xff".decode()), "args"),
        (sqlite3.OperationalError("locked"), "args"),
        (httpx.HTTPStatusError("503", request=None, response=httpx.Response(503)), "args"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_an_exception_is_caught_printed_and_read_as_it_was(error, attribute):
    back = decode_error(json.loads(json.dumps(encode_error(error))))
    assert isinstance(back, type(error))
    assert (type(back).__name__, str(back)) == (type(error).__name__, str(error))
    assert getattr(back, attribute) == getattr(error, attribute)


@pytest.mark.parametrize("error", [raised_by(lambda: Page[int](items="x")), ExceptionGroup("two", [KeyError(1)])])
def test_an_exception_that_cannot_be_built_has_a_stand_in_that_prints_the_same(error):
    back = decode_error(encode_error(error))
    assert (type(back).__name__, str(back)) == (type(error).__name__, str(error))
    assert isinstance(back, ValueError if isinstance(error, ValueError) else Exception)


def test_a_type_and_a_message_are_enough():
    assert repr(decode_error({"type": "TimeoutError", "message": "slow"})) == "TimeoutError('slow')"
    assert repr(decode_error({"type": "RangeError", "message": "far"})) == "RangeError('far')"
