"""Builds retape-client from Retape's own source, as a PEP 517 backend.

The package is the modules in `ROOTS` and all that they import. Ordinary backends cannot build both a wheel and an
sdist from files above their project's folder, unless those are copied or linked into it.
"""

from __future__ import annotations

import ast
import base64
import hashlib
import io
import re
import tarfile
import zipfile
from pathlib import Path

ROOTS = ("__init__.py", "boundaries/*.py", "middleware.py", "pytest_plugin/entry.py", "suite/*.py")

_HERE = Path(__file__).resolve().parent
_TOP = _HERE if (_HERE / "PKG-INFO").exists() else _HERE.parents[1]
_SOURCE = _TOP / "src"
_TIME = (2020, 1, 1, 0, 0, 0)


def sources() -> list[Path]:
    found = sorted(path for pattern in ROOTS for path in (_SOURCE / "retape").glob(pattern))
    for path in found:
        for name in imports(path):
            parts = name.split(".")
            places = [_SOURCE.joinpath(*parts[:end]) for end in range(1, len(parts) + 1)]
            files = [file for place in places for file in (place / "__init__.py", place.with_suffix(".py"))]
            found += [file for file in files if file.is_file() and file not in found]
    return sorted([*found, _SOURCE / "retape/py.typed"])


def imports(path: Path) -> list[str]:
    """The dotted names that a module imports, at any depth."""
    names = []
    for node in ast.walk(ast.parse(path.read_bytes(), str(path))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return names


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    info, name = f"{_name()}.dist-info", f"{_name()}-py3-none-any.whl"
    files = {path.relative_to(_SOURCE).as_posix(): path.read_bytes() for path in sources()}
    files[f"{info}/METADATA"] = _metadata()
    files[f"{info}/licenses/LICENSE"] = (_TOP / "LICENSE").read_bytes()
    files[f"{info}/entry_points.txt"] = b"[pytest11]\nretape = retape.pytest_plugin.entry\n"
    files[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nGenerator: retape\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    rows = [f"{path},sha256={_digest(data)},{len(data)}\n" for path, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*rows, f"{info}/RECORD,,\n"]).encode()
    with zipfile.ZipFile(Path(wheel_directory, name), "w") as wheel:
        for path, data in files.items():
            member = zipfile.ZipInfo(path, _TIME)
            member.external_attr = 0o100644 << 16
            wheel.writestr(member, data, zipfile.ZIP_DEFLATED)
    return name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    files = {path.relative_to(_TOP).as_posix(): path.read_bytes() for path in (*sources(), _TOP / "LICENSE")}
    files |= {each: (_HERE / each).read_bytes() for each in ("backend.py", "pyproject.toml", "README.md")}
    with tarfile.open(Path(sdist_directory, name := f"{_name()}.tar.gz"), "w:gz", format=tarfile.PAX_FORMAT) as archive:
        for path, data in {**files, "PKG-INFO": _metadata()}.items():
            member = tarfile.TarInfo(f"{_name()}/{path}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return name


def _version() -> str:
    return str(re.findall(r'VERSION = "(.+)"', (_SOURCE / "retape/version.py").read_text())[0])


def _name() -> str:
    return f"retape_client-{_version()}"


def _metadata() -> bytes:
    fields = {
        "Metadata-Version": "2.4",
        "Name": "retape-client",
        "Version": _version(),
        "Summary": "Retape's pytest plugin, boundaries and middleware, with no dependencies.",
        "Requires-Python": ">=3.10",
        "License-Expression": "MIT",
        "License-File": "LICENSE",
        "Classifier": "Framework :: Pytest",
        "Description-Content-Type": "text/markdown",
    }
    head = "".join(f"{name}: {value}\n" for name, value in fields.items())
    return f"{head}\n".encode() + (_HERE / "README.md").read_bytes()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
