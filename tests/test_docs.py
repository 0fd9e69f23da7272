"""The manual's examples work as typed, and its tables and links are true."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from retape.cli.main import SECTIONS
from retape.regression.cases.case import read_case
from retape.settings.loading import READERS, load_settings
from support import frameworks, steps
from support.command import ROOT

PAGES = sorted(path.relative_to(ROOT).as_posix() for path in (ROOT / "docs").glob("*.md"))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def checked(lines):
    """Each command, and then a test that it exited as its comment says."""
    commands = (line.partition("  # exits ") for line in lines.replace("\\\n", "").splitlines())
    return "".join(f"{command}\n[ $? = {code or 0} ] || exit 99\n" for command, _, code in commands)


@pytest.mark.slow
def test_the_walk_through_goes_as_it_says(retape):
    setup, *rest = blocks("docs/incident.md", "sh")
    typed = checked("".join(rest)) + "wc -l <airline.log\n"
    env = retape.environ | {"TMPDIR": str(retape.folder)}
    done = subprocess.run(["sh", "-ec", setup], input=typed, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    said = re.findall(r"(?m)^(?:Booked|Could not book) \w+", done.stdout)
    assert said == ["Booked RT101", "Booked RT101", "Booked RT101", "Booked RT202", "Could not book RT202"]
    assert re.search(r"```\n(first difference.*?)```", (ROOT / "docs/incident.md").read_text(), re.S)[1] in done.stdout
    assert "warning" not in done.stdout and "diverged at step 2" in done.stderr
    assert "that arrives in time" in next(retape.folder.glob("*/replay.html")).read_text()
    assert done.stdout.split()[-1] == "6", "only the three recorded requests reach the airline"


@pytest.mark.slow
def test_the_quick_start_works_as_typed(retape):
    python = Path(frameworks.PYTHON)
    if not python.exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("run scripts/install-examples")
    skipped = shutil.ignore_patterns(".venv", "node_modules")
    shutil.copytree(frameworks.FOLDER, retape.folder / "examples/frameworks", ignore=skipped)
    env = retape.environ | {"PATH": f"{python.parent}{os.pathsep}{retape.environ['PATH']}"}
    script = checked(blocks("README.md", "sh")[1])
    done = subprocess.run(["sh", "-c", script], cwd=retape.folder, env=env, capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stderr[-2000:]
    assert 'query.units   expected "metric"   received "imperial"' in done.stderr
    assert (retape.folder / "examples/frameworks/weather.html").exists()


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh") and page != "docs/incident.md"])
@pytest.mark.slow
def test_a_page_s_commands_work_as_typed(retape, page):
    shutil.copytree(ROOT / "examples/flight", retape.folder, dirs_exist_ok=True)
    shutil.copy(retape.folder / "prompts/cheapest.txt", retape.folder / "prompt.txt")
    for name in ("refund", "before", "after"):
        steps.write_tape(retape.folder / f"{name}.tape", steps.agent_run())
    script = "git init -q\n" + checked("".join(blocks(page, "sh")))
    command = [sys.executable, "services.py", "sh", "-xc", script]
    done = subprocess.run(command, cwd=retape.folder, env=retape.environ, capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]


@pytest.mark.parametrize("page", ["README.md", "SECURITY.md", *PAGES])
def test_a_page_s_files_are_valid_and_its_links_lead_somewhere(tmp_path, page):
    for text in blocks(page, "toml"):
        (file := tmp_path / "retape.toml").write_text(text)
        assert read_case(tomllib.loads(text), file, "case") if "cassette =" in text else load_settings({}, tmp_path, {})
    assert all(map(yaml.safe_load, blocks(page, "yaml")))
    assert all(compile(text, page, "exec") for text in blocks(page, "python"))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        titles = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], anchor


def test_every_command_setting_and_page_is_listed():
    for page, names in (
        ("docs/commands.md", [f"`retape {name}" for section in SECTIONS.values() for name in section]),
        ("docs/settings.md", [f"`{name}`" for name in READERS]),
        ("README.md", PAGES),
    ):
        assert [name for name in names if name not in (ROOT / page).read_text()] == []
