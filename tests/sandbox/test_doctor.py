import json
import shutil
from pathlib import Path

import jsonschema
import pytest

from support.world import NO_NAMESPACES, RETAPE, need

SCHEMA = json.loads((Path(__file__).parents[2] / "docs/schemas/doctor.schema.json").read_text())


def only(user, *programs):
    """A PATH with just these on it."""
    for program in (*programs, "setpriv", "unshare", "sh"):
        (user.folder / program).symlink_to(shutil.which(program))
    return {"PATH": str(user.folder)}


@pytest.mark.slow
def test_doctor_makes_a_round_trip_with_every_runtime_and_contacts_no_host(user):
    runtimes = ["node", "go", "java", "ruby", "curl", "git"]
    need(*runtimes)
    outcome = user.run([RETAPE, "doctor", "--json"])
    findings = json.loads(outcome.out)
    jsonschema.validate(findings, SCHEMA)
    statuses = {check["name"]: check["status"] for check in findings["checks"]}
    assert statuses == dict.fromkeys(["isolation", "python", *runtimes], "ok"), outcome.out
    assert (outcome.code, findings["isolation"], outcome.contacts) == (0, "namespace", [])


def test_a_runtime_that_fails_is_named_with_its_own_words(user):
    (user.folder / "curl").write_text('#!/bin/sh\n[ "$1" = --version ] && echo curl 1.0 && exit\necho no luck >&2\n')
    (user.folder / "curl").chmod(0o755)
    outcome = user.run([RETAPE, "doctor"], variables=only(user))
    lines = {line.split()[1]: line for line in outcome.out.splitlines()}
    assert outcome.code == 1
    assert lines["curl"].startswith("failed") and "no luck" in lines["curl"]
    assert lines["node"].startswith("skipped")


def test_missing_isolation_is_explained_and_fails_only_when_required(user):
    path = only(user)
    outcome = user.run([*NO_NAMESPACES, RETAPE, "doctor"], variables=path)
    assert outcome.code == 0
    assert outcome.out.startswith("weaker") and "user.max_net_namespaces" in outcome.out
    assert user.run([*NO_NAMESPACES, RETAPE, "doctor", "--isolate", "on"], variables=path).code == 1
