"""retape-client: built from the same source, with nothing else, for an older Python and pytest."""

import ast
import importlib.util
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

from support.command import BIN, ROOT
from support.world import lacking

OLD_PYTHON = os.environ.get("RETAPE_TEST_OLD_PYTHON") or ROOT / ".venv/old-python/bin/python"

_spec = importlib.util.spec_from_file_location("client_backend", ROOT / "clients/python/backend.py")
_spec.loader.exec_module(backend := importlib.util.module_from_spec(_spec))
MODULES = [path for path in backend.sources() if path.suffix == ".py"]


def test_the_client_needs_only_the_standard_library_and_the_syntax_of_python_3_10():
    # Each of these is the user's own, and is imported only if it is there or is already in use.
    optional = {"pytest", "psutil", "pydantic"}
    for path in MODULES:
        ast.parse(path.read_bytes(), str(path), feature_version=(3, 10))
        names = backend.imports(path)
        assert {name.partition(".")[0] for name in names} <= {"retape", *sys.stdlib_module_names, *optional}, path
        assert not [name for name in names if name.startswith(("retape.proxy", "retape.store", "tomllib"))], path
    assert "tasks.py" not in [path.name for path in MODULES]


def test_an_sdist_builds_the_same_wheel(tmp_path):
    direct = (tmp_path / backend.build_wheel(tmp_path)).read_bytes()
    with tarfile.open(tmp_path / backend.build_sdist(tmp_path)) as archive:
        archive.extractall(tmp_path / "sdist", filter="data")
    (folder,) = (tmp_path / "sdist").iterdir()
    subprocess.run([sys.executable, "-c", "import backend; backend.build_wheel('.')"], cwd=folder, check=True)
    (wheel,) = folder.glob("*.whl")
    assert wheel.read_bytes() == direct
    metadata = next(name for name in zipfile.ZipFile(wheel).namelist() if name.endswith("METADATA"))
    assert b"Requires-Dist" not in zipfile.ZipFile(wheel).read(metadata)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["git", "wheel"])
def test_it_installs_records_and_replays_on_python_3_10_and_pytest_7(retape, tls_origin, tmp_path_factory, form):
    if not os.path.exists(OLD_PYTHON):
        lacking("Python 3.10 with pytest 7, which scripts/install-old-python installs")
    repository, site = tmp_path_factory.mktemp("git"), tmp_path_factory.mktemp("site")
    for name in ("src", "clients/python"):
        shutil.copytree(ROOT / name, repository / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "LICENSE", repository)
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.test"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        subprocess.run([*git, *step], check=True, capture_output=True)
    source = f"git+file://{repository}#subdirectory=clients/python"
    if form == "wheel":
        source = repository / backend.build_wheel(repository)
    pip = [sys.executable, "-m", "pip", "--python", OLD_PYTHON, "install", "--no-index", "--no-cache-dir"]
    subprocess.run([*pip, "--no-build-isolation", "--target", site, source], check=True, capture_output=True)
    retape.write(
        "tests/conftest.py",
        """
        import os
        KEY = os.environ["SHOP_API_KEY"]
        """,
    )
    retape.write(
        "tests/test_old.py",
        f"""
        import os, urllib.request, pytest, retape, retape.middleware

        @pytest.mark.retape
        def test_call():
            urllib.request.urlopen(f"{tls_origin.url}/{{retape.uuid4()}}{{os.environ.get('CHANGE', '')}}").close()

        def test_unmarked():
            pass
        """,
    )

    def run(*arguments, **variables):
        env = retape.environ | {"PYTHONPATH": str(site), "PATH": f"{commands}:/usr/bin:/bin", **variables}
        command = [OLD_PYTHON, "-m", "pytest", "-q", *arguments]
        return subprocess.run(
            command, cwd=retape.folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ).stdout

    # The project's PYTHONPATH has the client, which must not hide the command's own modules.
    commands = retape.write("bin/retape", f'#!/bin/sh\nexec {BIN}/retape "$@"\n').parent
    (commands / "retape").chmod(0o755)
    key = {"SHOP_API_KEY": "shop-key-0123456789"}
    assert "2 passed" in (output := run("--retape", "record", **key)), output
    assert "2 passed" in (output := run()), output
    assert "diverged at step 2" in (output := run(CHANGE="x")) and "1 failed, 1 passed" in output, output
    assert len(tls_origin.requests) == 1
    assert "uv tool install" in (output := run(PATH="/usr/bin:/bin", **key)) and "1 passed" in output, output
    (site / "retape/version.py").write_text('VERSION = "0.0.1-other"')
    assert "Install the same version of both" in run(**key)
