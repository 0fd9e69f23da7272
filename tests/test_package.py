"""What users install: the wheel, built from a git URL as pip builds it, and run outside the checkout."""

import ast
import graphlib
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from collections import Counter
from importlib.metadata import packages_distributions

import grimp
import pytest

from support.command import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
FOLDERS = PROJECT["tool"]["setuptools"]["package-dir"]


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def sources(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder) for path in files}


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """A new virtual environment with Retape in it. It borrows the dependencies, so that no index is asked."""
    folder = tmp_path_factory.mktemp("package")
    for name in FOLDERS.values():
        shutil.copytree(ROOT / name, folder / "git" / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder / "git")
    git = ["git", "-C", folder / "git", "-c", "user.name=test", "-c", "user.email=test@example.test"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        run(*git, *step)
    alone = ["--no-deps", "--no-index", "--no-cache-dir", "--disable-pip-version-check"]
    run(sys.executable, "-m", "pip", "wheel", *alone, "--no-build-isolation", f"git+file://{folder}/git", cwd=folder)
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    run(sys.executable, "-m", "pip", "--python", folder / "venv", "install", *alone, *folder.glob("*.whl"))
    (site,) = folder.glob("venv/lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "venv", site


@pytest.mark.slow
def test_the_wheel_holds_every_source_file_under_one_name(environment):
    _, site = environment
    wanted = {
        name.replace(".", "/") / path for name, folder in FOLDERS.items() for path in sources(ROOT / folder)
    }  # fmt: skip
    assert {path for path in sources(site) if ".dist-info" not in path.parts[0] and path.suffix != ".pth"} == wanted


def test_no_link_is_committed():
    listed = run("git", "-C", ROOT, "ls-files", "--stage").stdout.splitlines()
    assert [line for line in listed if line.startswith("120000")] == []


@pytest.mark.slow
def test_the_installed_command_runs_outside_the_checkout(environment, retape):
    venv, site = environment
    options = {"cwd": retape.folder, "env": retape.environ}
    where = run(venv / "bin/python", "-c", "import retape.store as store; print(store.__file__)", **options)
    assert where.stdout.startswith(str(site))
    assert "expected 40   received 4000" in run(venv / "bin/retape", "demo", **options).stderr


def test_importing_retape_loads_the_standard_library_only():
    program = """
import sys
before = set(sys.modules)
import retape
retape.boundary("tool")(lambda: 1)()
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    assert run(sys.executable, "-c", program).stdout == "retape\n"


def test_no_lock_file_names_a_registry():
    locks = [ROOT / "requirements.lock", *ROOT.glob("examples/*/*lock*"), *ROOT.glob("tests/*/*/*lock*")]
    assert [
        lock.name for lock in locks if any(word in lock.read_text() for word in ('"resolved": "http', "-url"))
    ] == []


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            yield from re.findall(r"^f?'(\w+)", ast.unparse(node.args[0]))


@pytest.mark.slow
def test_the_declared_dependencies_are_exactly_those_that_are_imported():
    def canonical(requirement):
        return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")

    project, providers = PROJECT["project"], packages_distributions()
    extras = [each for extra in project["optional-dependencies"].values() for each in extra]
    declared = set(map(canonical, project["dependencies"] + extras))
    files = [path for folder in FOLDERS.values() for path in (ROOT / folder).rglob("*.py")]
    modules = {name.partition(".")[0] for path in files for name in imported_modules(path)} - sys.stdlib_module_names
    imported = {canonical(providers.get(module, [module])[0]) for module in modules}
    # Only pytest loads the plugin, and the plugin uses uvloop and vcrpy only if the tested project has them.
    assert imported - {"pytest", "uvloop", "vcrpy", "retape"} == declared - {"retape"}


def test_no_class_name_is_used_twice():
    files = {path.resolve() for folder in FOLDERS.values() for path in (ROOT / folder).rglob("*.py")}
    names = Counter(name for path in files for name in re.findall(r"^ *class (\w+)[:(\[]", path.read_text(), re.M))
    assert [name for name, count in names.items() if count > 1] == []


def test_no_imports_form_a_cycle():
    graph = grimp.build_graph("retape", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == graph.modules
