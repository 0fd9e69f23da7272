import re
import subprocess
import sys

import pytest


class Project:
    """A user's project, whose tests call `origin`."""

    def __init__(self, retape, origin):
        self.write, self.folder, self.origin = retape.write, retape.folder, origin
        self._environ = retape.environ | {"URL": origin.url, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "200"}
        self.write("pytest.ini", "[pytest]\naddopts = -p retape.pytest_plugin.entry --strict-markers -W error\n")

    def run(self, *arguments, env=None, **expected):
        """Checks pytest's counts, and gives its output."""
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", *arguments]
        env = self._environ | (env or {})
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True, timeout=240)
        output = done.stdout + done.stderr
        counts = re.findall(r"(\d+) (passed|failed|error|skipped|xfailed)", "".join(done.stdout.splitlines()[-1:]))
        assert {word: int(count) for count, word in counts} == expected, output
        return output

    def record(self, *arguments, **options):
        return self.run("--retape", "record", *arguments, **options)

    def replay(self, *arguments, **options):
        """As `run`, and nothing may reach the origin."""
        before = self.origin.connections, len(self.origin.requests)
        output = self.run(*arguments, **options)
        assert (self.origin.connections, len(self.origin.requests)) == before, output
        return output

    @property
    def cassettes(self):
        return sorted(str(path.relative_to(self.folder)) for path in self.folder.rglob("*.tape"))


@pytest.fixture
def project(retape, tls_origin):
    return Project(retape, tls_origin)
