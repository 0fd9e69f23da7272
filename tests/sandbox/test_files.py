"""Caches, snapshots and throw-away writes, through the installed command."""

import json
import os
import shutil
from dataclasses import replace

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from retape.store.reader import open_cassette
from retape.store.snapshot import Area, FileChange, FileState, FileType, outputs, pack_changes, unpack_changes
from retape.store.writer import write_cassette
from support.world import NO_NAMESPACES, RETAPE, need, python

pytestmark = pytest.mark.slow
both_ways = pytest.mark.parametrize("isolate", ["on", "off"])
KEY = "sk-proj-" + "Zx81Lq0Vb7" * 5

CACHING = python("""
    import os, pathlib, tempfile, urllib.request
    for folder in (pathlib.Path.home() / ".cache/lib", pathlib.Path(tempfile.gettempdir(), "data-gym-cache")):
        if not folder.exists():
            draft = pathlib.Path(tempfile.mkdtemp())
            (draft / "model").write_bytes(urllib.request.urlopen("http://api.example.test/" + folder.name).read())
            folder.parent.mkdir(exist_ok=True)
            os.rename(draft, folder)
    for output in ("out.txt", os.path.expanduser("~/out.txt"), tempfile.gettempdir() + "/out.txt"):
        open(output, "a").write("x")
""")
CODING = [
    "sh",
    "-ec",
    """
    tell() { curl -fsS -o /dev/null --data-binary @- http://api.example.test/; }
    { ls . docs; git status --short -uno; git log --format=%s; cat calc.py check.py; } | grep -v 'tape\\|json' | tell
    sed -i 's/a - b/a + b/' calc.py; mv docs manual; rm old.txt; mkdir -p new/deep; echo made > new/deep/file
    git add calc.py new; git commit -qm fix; git log --format=%s | tell
    """,
]


def sh(user, script):
    outcome = user.run(["sh", "-ec", script])
    assert outcome.code == 0, outcome.err
    return outcome.out


def disk(folder):
    """Everything but Retape's own files."""
    paths = [path for path in folder.rglob("*") if path.name not in ("run.tape", "report.json")]
    return {str(path): (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in paths}


def move_in(user):
    """Give the user an empty HOME and temp folder, beside the working folder."""
    base = f"{user.folder}-{os.urandom(3).hex()}"
    for name in ("HOME", "TMPDIR"):
        os.makedirs(folder := f"{base}/{name}")
        os.chown(folder, user.folder.stat().st_uid, user.folder.stat().st_gid)
        user.variables.setdefault("RETAPE_HOME", user.variables["HOME"] + "/retape")
        user.variables[name] = folder
    return user.folder.with_name(os.path.basename(base))


def repository(user):
    need("git", "curl")
    user.variables |= {f"GIT_{who}_{what}": "a" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    sh(
        user,
        f"""printf 'KEY = "{KEY}"\\ndef add(a, b): return a - b\\n' > calc.py; echo 'assert add(1, 1) == 2' > check.py
        mkdir docs; echo words > docs/page; echo old > old.txt; git init -q; git add .; git commit -qm first""",
    )


@both_ways
def test_caches_that_the_recording_filled_are_hidden_and_output_is_still_written(user, isolate):
    outside = move_in(user)
    assert user.record(CACHING, "--isolate", isolate).code == 0
    before = disk(outside)
    replayed = user.replay(CACHING, "--isolate", isolate)
    assert (replayed.code, replayed.report["matched"]) == (0, 2), replayed.err
    assert sorted(replayed.report["files"]["hidden"]) == ["$TMPDIR/data-gym-cache", "~/.cache/lib"]
    written = [user.folder / "out.txt", outside / "HOME/out.txt", outside / "TMPDIR/out.txt"]
    assert [path.read_text() for path in written] == ["xx"] * 3
    assert disk(outside).keys() == before.keys()

    fresh = move_in(user)
    assert user.replay(CACHING, "--isolate", isolate).code == 0
    assert sorted(path.name for path in fresh.glob("*/*")) == ["out.txt", "out.txt"]


def test_with_real_files_the_cache_shows_and_the_message_says_so(user):
    move_in(user)
    user.record(CACHING)
    replayed = user.replay(CACHING, "--files", "real")
    assert replayed.code == 123 and "~/.cache/lib" in replayed.err and "leave out --files real" in replayed.err


@pytest.mark.parametrize(("who", "prefix"), [("user", []), ("root", []), ("user", NO_NAMESPACES)])
def test_a_snapshot_replays_an_edit_and_a_commit_and_leaves_the_disk_alone(request, who, prefix):
    user = request.getfixturevalue(who)
    repository(user)
    assert user.record(CODING, "--snapshot", prefix=prefix).code == 0
    assert "a + b" in (user.folder / "calc.py").read_text()
    assert KEY.encode() not in open_cassette(str(user.folder / "run.tape")).seal.files
    before = disk(user.folder)
    replayed = user.replay(CODING, prefix=prefix)
    assert (replayed.code, replayed.report["matched"]) == (0, 2), replayed.err
    assert disk(user.folder) == before
    files = replayed.report["files"]
    assert {(each["path"], each["change"], each["asRecorded"]) for each in files["changes"]} == {
        ("calc.py", "changed", True),
        ("docs/page", "deleted", True),
        ("manual/page", "created", True),
        ("new/deep/file", "created", True),
        ("old.txt", "deleted", True),
    }
    assert (files["cover"], "weaker: what it writes" in replayed.err) == (
        ("copy", True) if prefix else ("overlay", False)
    )


@pytest.mark.parametrize("through", ["/proc/self/fd/{folder}", "/dev/fd/{folder}", "/proc/{pid}/cwd"])
def test_a_file_that_is_written_through_an_open_folder_is_rewound(user, through):
    (user.folder / "notes").write_text("old")
    agent = python(f"""
        import os
        print(open("notes").read(), [name for name in os.listdir() if "draft" in name])
        folder, pid = os.open(".", os.O_PATH), os.getpid()
        with open(f"{through}/draft", "w") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write("new")
        os.rename(f"{through}/draft", f"{through}/notes")
    """)
    assert user.record(agent, "--snapshot").out == user.replay(agent).out == "old []\n"


def test_an_agent_that_lists_its_repository_sees_retape_s_own_files_as_they_were_when_it_was_recorded(user):
    repository(user)
    agent = python("""
        import json, subprocess, urllib.request
        listing = subprocess.getoutput("ls -la | grep -v report.json; git status --short | grep -v report.json")
        chat = {"model": "m", "messages": [{"role": "tool", "content": listing}]}
        urllib.request.urlopen("http://api.example.test/", json.dumps(chat).encode())
    """)
    for flags in ([], ["--force"]):
        assert user.record(agent, "--snapshot", *flags).code == 0
        sh(user, "echo 'order = \"any\"' > retape.toml")
        replayed = user.replay(agent)
        assert replayed.code == 0 and "Not as" not in replayed.err, replayed.err
        sh(user, "rm retape.toml")
    sh(user, "touch other.toml")
    assert user.replay(agent).code == 123


def test_a_settings_file_that_was_committed_after_the_recording_is_not_hidden(user):
    repository(user)
    agent = ["git", "--no-optional-locks", "status", "--short", "-uno"]
    user.record(agent, "--snapshot")
    sh(user, "touch retape.toml; git add retape.toml; git commit -qm settings")
    replayed = user.replay(agent)
    assert (replayed.code, replayed.out) == (0, "")


def test_a_snapshot_replays_in_a_clone_and_diverges_when_a_test_file_changes(user):
    repository(user)
    user.record(CODING, "--snapshot")
    sh(user, "git clone -q . clone; cp run.tape clone")
    user.folder /= "clone"
    assert user.replay(CODING).code == 0
    (user.folder / "check.py").write_text("assert add(1, 1) == 3\n")
    assert user.replay(CODING).report["firstDivergence"]["seq"] == 1


def test_show_and_diff_give_the_file_changes_and_a_case_asserts_on_them(user):
    sh(user, "echo one > notes")
    user.record(["sh", "-c", "echo two > notes"], "--snapshot")
    sh(user, "mv run.tape a.tape; echo one > notes")
    user.record(["sh", "-c", "echo three > notes"], "--snapshot")
    assert "changed notes\n    @@ -1 +1 @@\n    -one\n    +three" in user.run([RETAPE, "show", "run.tape"]).out
    [file] = json.loads(user.run([RETAPE, "diff", "a.tape", "run.tape", "--json"]).out)["files"]
    assert file["patch"][1:] == ["-two", "+three"]

    def passes(assertion):
        case = f'cassette = "run.tape"\ncommand = ["sh", "-c", "echo four >> notes"]\n[[assert]]\n{assertion}\n'
        (user.folder / "edit.case.toml").write_text(case)
        return {0: True, 1: False}[user.run([RETAPE, "test", "edit.case.toml"]).code]

    assert passes('file = "notes"\nchange = "changed"\ncontains = "one\\nfour"')
    assert not passes('file_unchanged = "not*"')


def test_without_a_snapshot_a_divergence_names_the_file_and_learn_leaves_it_alone(user):
    agent = ["sh", "-c", "echo row >> ledger; curl -fsS --data-binary @ledger http://api.example.test/"]
    user.record(agent)
    replayed = user.replay(agent)
    assert replayed.code == 123 and "changed ledger" in replayed.err and "--snapshot" in replayed.err
    user.run([RETAPE, "learn", "run.tape", "--dry-run", "--", *agent])
    assert (user.folder / "ledger").read_text() == "row\nrow\n"


def test_an_agent_s_memory_in_sqlite_is_rewound(user):
    move_in(user)
    agent = python("""
        import os, sqlite3, urllib.request
        memory = sqlite3.connect(os.path.expanduser("~/.memory.db"), isolation_level=None)
        memory.executescript("pragma journal_mode=wal; create table if not exists seen(a); insert into seen values(1)")
        urllib.request.urlopen(f"http://api.example.test/{memory.execute('select count(*) from seen').fetchone()[0]}")
    """)
    user.run(agent)
    user.record(agent, "--snapshot")
    assert [user.replay(agent).code for _ in range(2)] == [0, 0]


@both_ways
def test_discarded_writes_can_be_saved_and_writable_paths_go_through(user, isolate):
    user.record(["true"])
    (user.folder / "retape.toml").write_text('writable = [".coverage*", "logs"]\n')
    sh(user, "mkdir logs")
    agent = ["sh", "-c", "mkdir out; echo a > out/answer; echo b > .coverage.1; echo c > logs/run"]
    assert user.replay(agent, "--isolate", isolate, "--save-files", "saved").code == 0
    assert sh(user, "cat saved/out/answer .coverage.1 logs/run") == "a\nb\nc\n"
    assert not (user.folder / "out").exists()


def test_a_write_to_a_folder_that_the_recording_never_used_is_thrown_away_too(user):
    outside = move_in(user)
    shutil.chown(outside, user.folder.stat().st_uid, user.folder.stat().st_gid)
    user.record(["true"])
    replayed = user.replay(["sh", "-c", f"echo a > {outside}/stray; cat {outside}/stray"], "--files", "discard")
    assert replayed.out == "a\n" and not (outside / "stray").exists()


def test_an_unnamed_file_can_be_made_in_another_user_s_shared_folder_and_kept_by_a_link(user):
    (shared := move_in(user) / "shared").mkdir()
    shared.chmod(0o1777)
    agent = python(f"""
        import os
        os.write(made := os.open("{shared}", os.O_TMPFILE | os.O_RDWR), b"a")
        os.link(f"/proc/self/fd/{{made}}", "{shared}/kept", src_dir_fd=made)
        print(open("{shared}/kept").read())
    """)
    user.record(["true"])
    replayed = user.replay(agent, "--files", "discard")
    assert replayed.out == "a\n" and not (shared / "kept").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs a folder of another user")
def test_a_write_that_was_refused_when_recording_is_refused_in_replay(user):
    closed = move_in(user)
    agent = ["sh", "-c", f"touch {closed}/lock || mkdir {closed}/cache || echo refused"]
    assert user.record(agent).out == user.replay(agent, "--files", "discard").out == "refused\n"


def test_a_file_edited_since_the_recording_is_named(user):
    sh(user, "echo one > notes")
    user.record(agent := ["sh", "-c", "cat notes; echo two > notes"], "--snapshot")
    sh(user, "echo mine > notes")
    replayed = user.replay(agent)
    assert replayed.out == "one\n" and "notes changed after the recording" in replayed.err


def test_a_credential_file_is_never_kept(user):
    sh(user, "echo 'word: tangerine' > secrets.yaml")
    recorded = user.record(["sh", "-c", "echo more >> secrets.yaml"], "--snapshot")
    [change] = outputs(unpack_changes(open_cassette(str(user.folder / "run.tape")).seal.files))
    assert (change.before.content, change.after.content) == (None, None) and "secrets.yaml" in recorded.err


@both_ways
def test_a_forged_snapshot_writes_nothing_outside_the_copy(user, isolate):
    outside = move_in(user)
    sh(user, f"echo safe > $HOME/victim; ln -s {outside}/HOME door")
    user.record(["true"], "--snapshot")
    file, up = FileState(FileType.FILE, content=b"forged"), os.path.relpath(outside / "HOME", user.folder)

    def link(target):
        return FileState(FileType.LINK, content=os.fsencode(target))

    forged = {
        f"{up}/victim": file,
        "door/victim": file,
        "gate": link(outside / "HOME"),
        "gate/victim": file,
        "a": link(outside / "HOME/victim"),
        "b": link(f"{up}/victim"),
        "c": link("door/victim"),
    }
    changes = [FileChange(Area.WORK, path, state, None) for path, state in forged.items()]
    changes += [FileChange(Area.HOME, "victim", file, None), FileChange(Area.ROOT, f"{outside}/new"[1:], file, None)]
    cassette = open_cassette(tape := str(user.folder / "run.tape"))
    write_cassette(tape, cassette.header, [], replace(cassette.seal, files=pack_changes(changes)), force=True)
    os.chmod(tape, 0o644)
    before = disk(outside)
    assert user.replay(["sh", "-c", "for name in a b c; do echo x > $name; done"], "--isolate", isolate).code == 0
    assert disk(outside) == before


def test_an_update_runs_on_the_rewound_files_and_keeps_the_snapshot(user):
    sh(user, "echo one > notes")
    agent = ["sh", "-c", "curl -fsS --data-binary @notes http://api.example.test/ && echo two >> notes"]
    user.record(agent, "--snapshot")
    updated = user.run(
        [
            RETAPE,
            "update",
            "run.tape",
            "--allow",
            "GET api.example.test/new",
            "--",
            *agent[:2],
            f"{agent[2]}; curl -fsS http://api.example.test/new",
        ]
    )
    assert updated.code == 0, updated.err
    cassette = open_cassette(str(user.folder / "run.tape"))
    assert (len(cassette.entries), cassette.seal.snapshot) == (2, True)
    assert (user.folder / "notes").read_text() == "one\ntwo\n"


@both_ways
def test_code_that_opens_a_missing_dotenv_gets_a_stand_in_by_the_advised_command(user, isolate):
    need("curl")
    sh(user, f"printf 'SHOP_API_KEY={KEY}\\nSHOP_MODEL=large-model\\n' > .env")
    call = 'curl -fsS -H "Authorization: Bearer $SHOP_API_KEY" http://api.example.test/$SHOP_MODEL'
    agent = ["sh", "-ec", f"unset SHOP_MODEL; . ./.env; {call}"]
    user.record(agent)
    (user.folder / ".env").unlink()
    plain = user.replay(agent, "--isolate", isolate)
    assert plain.code == 123 and "stand-in: retape replay --files discard run.tape" in plain.err
    advised = user.replay(agent, "--isolate", isolate, "--files", "discard")
    assert (advised.code, advised.report["files"]["changes"]) == (0, []), advised.err
    assert not (user.folder / ".env").exists()


def test_scan_finds_personal_data_in_a_snapshot_and_redact_takes_it_out(user):
    sh(user, "echo 'owner jane.roe@mail.test' > notes")
    agent = ["sh", "-c", "cat notes; echo done >> notes"]
    user.record(agent, "--snapshot")
    found = user.run([RETAPE, "scan", "run.tape"])
    assert found.code == 1 and "files: email" in found.out
    (user.folder / "retape.toml").write_text('[[redact]]\ndetect = "email"\n')
    assert user.run([RETAPE, "redact", "run.tape", "new.tape"]).code == 0
    (change,) = outputs(unpack_changes(open_cassette(str(user.folder / "new.tape")).seal.files))
    assert b"jane" not in change.before.content + change.after.content and b"done" in change.after.content
    (user.folder / "new.tape").replace(user.folder / "run.tape")
    assert user.replay(agent).out == "owner jane.roe@mail.test\n"


def test_a_download_that_was_cached_when_recording_is_named_and_the_advice_mends_it(user):
    need("curl")
    fetch = "mkdir -p ~/.cache/lib; curl -fsS -o ~/.cache/lib/model http://models.example.test/weights"
    agent = ["sh", "-ec", f"test -e ~/.cache/lib/model || {{ {fetch}; }}; curl -fsS http://api.example.test/"]
    move_in(user)
    sh(user, fetch)
    user.record(agent)
    laptop = dict(user.variables)
    move_in(user)
    (advice,) = [line for line in user.replay(agent).err.splitlines() if "cached when you recorded" in line]
    ci, user.variables = user.variables, laptop
    sh(user, f"PATH={os.path.dirname(RETAPE)}:$PATH; {advice.partition('empty ones: ')[2]}")
    for user.variables in (laptop, ci):
        replayed = user.replay(agent)
        assert (replayed.code, replayed.report["matched"]) == (0, 2), replayed.err


def test_aws_and_google_clients_replay_without_their_files(user):
    agent = python("""
        import botocore.session, google.auth, google.auth.transport.requests as transport
        botocore.session.Session().create_client("s3").get_object(Bucket="B", Key="k")["Body"].read()
        account, project = google.auth.default(scopes=["read"])
        session = transport.AuthorizedSession(account.with_always_use_jwt_access(True))
        session.get(f"https://api.example.test/projects/{project}").raise_for_status()
    """)
    pem = Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()
    account = {"type": "service_account", "project_id": "shop", "client_email": "agent@shop.test"}
    account["token_uri"] = "https://api.example.test/token"
    account["private_key"] = rsa.generate_private_key(65537, 2048).private_bytes(*pem).decode()
    (user.folder / "account.json").write_text(json.dumps(account))
    user.variables["NO_GCE_CHECK"] = "true"
    move_in(user)
    sh(
        user,
        """mkdir ~/.aws; cd ~/.aws
        printf '[job]\\naws_access_key_id = AKIAZX81LQ0VB7ZX81LQ\\naws_secret_access_key = tangerine\\n' > credentials
        printf '[profile job]\\nregion = eu-west-3\\nendpoint_url = http://api.example.test\\n' > config""",
    )
    user.round_trip(agent, events=2, variables={"AWS_PROFILE": "job", "GOOGLE_APPLICATION_CREDENTIALS": "account.json"})
    (user.folder / "account.json").unlink()
    move_in(user)
    replayed = user.replay(agent)
    assert (replayed.code, replayed.report["matched"]) == (0, 2), replayed.err
