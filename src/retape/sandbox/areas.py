"""Names a file by the folder that it is in, so that a cassette finds it again in another checkout or HOME."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping

from retape.store.snapshot import Area

_XDG = {Area.CACHE: ".cache", Area.CONFIG: ".config", Area.DATA: ".local/share", Area.STATE: ".local/state"}
_SHARED = (*_XDG.values(), ".local", "Library", "Library/Caches", "AppData", "AppData/Local", "AppData/Roaming")
"""The folders of HOME in which each program keeps a folder of its own."""
_NOT_FILES = ("/dev", "/proc", "/sys", "/run")
_SYSTEM = ("/bin", "/boot", "/etc", "/lib", "/lib64", "/sbin", "/usr")
_APPLICATION_DATA = re.compile(r"\.|Library/Caches/|AppData/")
_CACHE_IN_TEMP = re.compile(r"(?i)[^/]*cache|(llama_index|tfhub_modules|torchinductor_\w+)(/|$)")
_BYTECODE = re.compile(r"/__pycache__(/|$)")
_AMONG_CREDENTIALS = re.compile(
    r"(?i)/((\.(ssh|aws|azure|gnupg|kube|docker|password-store)|gcloud|keyrings)/|\.git/config$|gh/hosts\.yml$)"
)
_CREDENTIAL_NAME = re.compile(
    r"(?i)(\.env(\.(?!example|sample|template)[^/]*)?|[^/]+\.env|\.envrc|[._]netrc|\.(npm|pypi)rc|\.pgpass|\.?token"
    r"|\.git-credentials|id_(rsa|dsa|ecdsa|ed25519)|[^/]*\.(pem|key|p12|pfx|jks|keystore|kdbx|tfstate|tfvars)"
    r"|\.?([^/]*[._-])?(credentials|creds|secrets?|auth|tokens?|service.?account[^/]*)\.(json|ya?ml|toml|ini|txt|db)"
    r"|credentials)"
)


class Areas:
    """Where each area is on this machine. All paths here are absolute, with links resolved."""

    def __init__(
        self,
        cwd: str | os.PathLike[str] | None,
        environ: Mapping[str, str],
        own: Iterable[str] = (),
        cassette: str = "",
    ) -> None:
        """Files in the folders `own` are Retape's, not the agent's. So is `cassette`, which is being recorded."""
        self.cassette = cassette and os.path.realpath(cassette)
        home = os.path.realpath(environ.get("HOME") or environ.get("USERPROFILE") or os.path.expanduser("~"))
        work, temp = os.path.realpath(cwd or "."), environ.get("TMPDIR") or environ.get("TEMP") or "/tmp"
        xdg = {area: environ.get(area) or os.path.join(home, usual) for area, usual in _XDG.items()}
        self.roots = {area: os.path.realpath(root) for area, root in xdg.items()}
        self.roots |= {Area.WORK: work, Area.HOME: home, Area.TEMP: os.path.realpath(temp), Area.ROOT: os.sep}
        self.project = _repository(work, home) or work
        """The working folder, or the top of the git repository that holds it."""
        self.shared = {self.roots[area] for area in (*_XDG, Area.HOME, Area.TEMP)}
        """The folders that many programs put their own in. These are never hidden."""
        self.shared |= {os.path.realpath(os.path.join(home, name)) for name in _SHARED}
        bytecode = [environ.get("PYTHONPYCACHEPREFIX", "")]
        self.ignored = [os.path.realpath(folder) for folder in (*own, *bytecode) if folder]
        self._ignored = tuple(folder + os.sep for folder in (*self.ignored, *_NOT_FILES))
        # An XDG folder in its usual place is just part of HOME: many programs do not read the variable.
        bounds = self.roots | {Area.WORK: self.project}
        named = [area for area in bounds if area not in _XDG or bounds[area] != os.path.join(home, _XDG[area])]
        self._bounds: dict[str, list[Area]] = {}
        """The areas that each folder is the top of, the deepest folder first."""
        for area in sorted(named, key=lambda area: -len(bounds[area])):
            self._bounds.setdefault(os.path.join(bounds[area], ""), []).append(area)

    def locate(self, path: str) -> tuple[Area, str] | None:
        """The area and the path within it. None for a file that makes no difference to a replay."""
        # Git's objects are named by their content, so those that a run adds do no harm.
        if (path + os.sep).startswith(self._ignored) or "/.git/objects/" in (spelled := _slashed(path)):
            return None
        for root in self._bounds:
            if path.startswith(root):
                break
        else:
            return None
        rest, (area, *others) = spelled[len(root) :], self._bounds[root]
        if others:  # When the working folder is HOME, its hidden files are still HOME's.
            area = next((each for each in (area, *others) if is_cache(each, rest)), area)
        if area is not Area.WORK:
            return None if _BYTECODE.search(spelled) else (area, rest)
        work = self.roots[area]
        return area, rest if work == self.project else _slashed(os.path.relpath(path, work))

    def resolve(self, area: Area, path: str) -> str | None:
        """Where a cassette's file is here. None if a cassette has no say over that place."""
        folder, name = os.path.split(os.path.join(self.roots[area], *path.split("/")))
        found = os.path.join(os.path.realpath(folder), name)
        if name in ("", ".", "..") or found in self.shared or is_within(self.project, found):
            return None
        if not is_within(found, self.project) and (area is Area.WORK or any(is_within(found, s) for s in _SYSTEM)):
            return None
        return found if self.locate(found) else None

    def may_cover(self, folder: str) -> bool:
        """Whether a cassette may have the project shown at this path, in place of anything that is there."""
        if os.path.realpath(folder) != folder or self.is_cache(folder) or is_within(folder, self.project):
            return False
        if any(is_within(each, folder) for each in (self.project, *self.roots.values(), *self.ignored)):
            return False
        return is_within(folder, "/usr/src") or not any(is_within(folder, each) for each in (*_SYSTEM, *_NOT_FILES))

    def is_cache(self, path: str) -> bool:
        return (located := self.locate(path)) is not None and is_cache(*located)


def is_cache(area: Area, path: str) -> bool:
    """Whether a file is in a hidden or XDG folder of HOME, or in a library's cache in the temp folder."""
    pattern = {Area.HOME: _APPLICATION_DATA, Area.TEMP: _CACHE_IN_TEMP}.get(area)
    return area in _XDG or (pattern is not None and pattern.match(path) is not None)


def is_disposable(area: Area, path: str) -> bool:
    """Whether a program would make this file again if it were gone, so that hiding it is as good as rewinding it."""
    return area is Area.CACHE or "__pycache__/" in path or (is_cache(area, path) and "cache" in path.lower())


def is_credential_file(path: str) -> bool:
    path = "/" + _slashed(path)
    return bool(_AMONG_CREDENTIALS.search(path) or _CREDENTIAL_NAME.fullmatch(path.rpartition("/")[2]))


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder if folder.endswith(os.sep) else folder + os.sep)


def ancestors(path: str) -> list[str]:
    """The nearest first."""
    found = []
    while (parent := os.path.dirname(path)) != path:
        found.append(path := parent)
    return found


def _repository(work: str, home: str) -> str | None:
    above = (folder for folder in (work, *ancestors(work)) if not is_within(home, folder))
    return next((folder for folder in above if os.path.lexists(os.path.join(folder, ".git"))), None)


def _slashed(path: str) -> str:
    return path.replace(os.sep, "/")
