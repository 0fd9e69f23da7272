import contextlib
import os
import shutil

import pytest

from support.databases import CLIENTS, PYTHON, Postgres, Redis, Smtp, postgres_programs
from support.world import lacking


def _need(found, what):
    if not found:
        lacking(f"{what}: run scripts/install-databases")


@contextlib.contextmanager
def _running(server):
    try:
        yield server
    finally:
        server.remove()


@pytest.fixture(scope="module")
def postgres(origin_authority):
    _need(postgres_programs(), "Postgres")
    with _running(Postgres(origin_authority)) as server:
        yield server


@pytest.fixture(scope="module")
def redis(origin_authority):
    _need(shutil.which("redis-server"), "Redis")
    with _running(Redis(origin_authority)) as server:
        yield server


@pytest.fixture(scope="module")
def smtp(origin_authority):
    with _running(Smtp(origin_authority)) as server:
        yield server


@pytest.fixture(scope="module")
def smtps(origin_authority):
    with _running(Smtp(origin_authority, "implicit")) as server:
        yield server


@pytest.fixture
def driver():
    """The command for an agent in `clients`."""
    _need(os.path.exists(PYTHON) and (CLIENTS / "node_modules").exists(), "the drivers")

    def command(name):
        is_node = name in ("pg", "ioredis", "nodemailer")
        return ["node", CLIENTS / "drivers.mjs", name] if is_node else [PYTHON, CLIENTS / "drivers.py", name]

    return command
