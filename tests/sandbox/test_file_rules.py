"""Which area a file is in, and which files are caches or credentials."""

import pytest

from retape.sandbox.areas import Areas, is_credential_file
from retape.sandbox.covers import FilesSpec
from retape.store.snapshot import Area


@pytest.fixture
def areas(tmp_path):
    (tmp_path / "home/.code/shop/.git").mkdir(parents=True)
    variables = {"HOME": "home", "TMPDIR": "tmp", "XDG_CACHE_HOME": "cache"}
    return Areas(tmp_path / "home/.code/shop/agent", {name: str(tmp_path / path) for name, path in variables.items()})


@pytest.mark.parametrize(
    ("path", "area", "name", "is_cache"),
    [
        ("home/.code/shop/agent/.cache/a", Area.WORK, ".cache/a", False),
        ("home/.code/shop/README", Area.WORK, "../README", False),
        ("home/.dspy_cache/a", Area.HOME, ".dspy_cache/a", True),
        ("home/reports/.a", Area.HOME, "reports/.a", False),
        ("cache/lib/a", Area.CACHE, "lib/a", True),
        ("tmp/data-gym-cache/a", Area.TEMP, "data-gym-cache/a", True),
        ("tmp/results/cache", Area.TEMP, "results/cache", False),
    ],
)
def test_a_file_is_named_by_its_area_and_found_again(areas, tmp_path, path, area, name, is_cache):
    path = str(tmp_path / path)
    assert (areas.locate(path), areas.resolve(area, name), areas.is_cache(path)) == ((area, name), path, is_cache)


@pytest.mark.parametrize(
    ("area", "name"),
    [(Area.WORK, "../../other/a"), (Area.HOME, ".code"), (Area.HOME, ".local"), (Area.ROOT, "etc/ld.so.preload")],
)
def test_a_cassette_has_no_say_beyond_the_project_or_over_shared_folders(areas, area, name):
    assert areas.resolve(area, name) is None


def test_credential_files_are_told_from_their_neighbours():
    secret = [
        ".env",
        "a/.env.local",
        ".aws/config",
        "tls.key",
        ".codex/auth.json",
        ".git/config",
        "service-account.json",
    ]
    plain = [".env.example", "auth.py", "tokenizer.json", "keys.md", ".git/index", "author.json"]
    assert [name for name in secret + plain if is_credential_file(name)] == secret


def test_a_plain_replay_lets_all_through_but_caches(areas, tmp_path):
    through = ["home/out.txt", "tmp/clone/.git/objects/ab/c", "home/.code/shop/agent/__pycache__/a.pyc"]
    held = ["home/.cache", "home/.cache/clone/.git/objects/ab/c", "tmp/data-gym-cache/a"]
    assert [path for path in through + held if FilesSpec(areas).lets_through(str(tmp_path / path))] == through
