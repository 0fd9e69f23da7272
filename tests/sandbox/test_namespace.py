"""Inside its namespace a command keeps its identity, and whatever it sends arrives at Retape."""

import os

import pytest

from support.command import wait_for
from support.world import NO_NAMESPACES, NOBODY, RETAPE, forbidding, python

FETCH = """
    import http.client, sys
    link = http.client.HTTPConnection(sys.argv[1])
    link.request("GET", "/")
    print(link.getresponse().read())
"""
TALK = """
    import socket, sys
    host, port = sys.argv[1], int(sys.argv[2])
    try:
        with socket.create_connection((host, port)) as link:
            if port == 25:
                print(link.recv(100))
            link.sendall(b"\\0\\0\\0\\x08hello\\n")
            print(link.recv(100))
    except OSError:
        pass
"""
DATAGRAM = """
    import socket, sys
    link = socket.socket(socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET, socket.SOCK_DGRAM)
    link.connect((sys.argv[1], 8125))
    link.send(b"ping!")
    if sys.argv[2] == "wait":
        print(link.recv(100))
"""
NOTHING = ["true"]


@pytest.mark.parametrize("host", ["api.example.test", "192.0.2.10", "[2001:db8::10]", "[::1]:11434", "api"])
@pytest.mark.slow
def test_a_client_that_knows_no_proxy_is_caught_at_any_address(user, host):
    recorded = user.round_trip(python(FETCH, host), events=1)
    assert any(contact.startswith(f"http {host} ") for contact in recorded.contacts)


@pytest.mark.slow
def test_root_is_isolated_too(root):
    root.round_trip(python(FETCH, "api.example.test"), "--isolate", "on", events=1)


def test_a_name_has_an_ipv6_address_too(user):
    command = ["curl", "-6", "-sS", "--noproxy", "*", "https://api.example.test/"]
    assert "answer-" in user.round_trip(command, events=1).out


@pytest.mark.slow
def test_a_name_that_does_not_exist_fails_alike_in_both_modes(user):
    agent = python("""
        import http.client
        try:
            link = http.client.HTTPConnection("missing.example.test")
            link.request("GET", "/")
            print(link.getresponse().status)
        except (OSError, http.client.HTTPException):
            print("failed")
    """)
    assert user.round_trip(agent, events=1).out in ("failed\n", "502\n")


@pytest.mark.slow
def test_replay_resolves_names_with_no_resolver_or_name_daemon(user):
    agent = python("""
        import socket
        print(socket.gethostbyname("api.example.test"))
        print(socket.socket(socket.AF_UNIX).connect_ex("/run/systemd/resolve/io.systemd.Resolve") == 0)
    """)
    bare = user.run(agent)
    assert bare.out.split() == ["192.0.2.10", "True"]
    assert {"dns", "daemon"} <= set(bare.contacts)
    user.record(NOTHING)
    address, reached = user.replay(agent).out.split()
    assert address.startswith("28.") and reached == "False"


def test_a_guard_against_private_hosts_still_works_while_recording(user):
    agent = python("""
        import ipaddress, socket
        for *_, address in socket.getaddrinfo("api.example.test", 80):
            assert not ipaddress.ip_address(address[0]).is_global
    """)
    assert user.record(agent).code == 0


@pytest.mark.parametrize("via", ["directly", "proxy", "tunnel"])
@pytest.mark.slow
def test_a_client_may_dial_the_address_that_it_looked_up(user, via):
    agent = """
        import http.client, socket, sys
        address = socket.gethostbyname("api.example.test")
        link = http.client.HTTPConnection(address if sys.argv[1] == "directly" else "127.0.0.1:1023")
        if sys.argv[1] == "tunnel":
            link.set_tunnel(address, 80)
        target = f"http://{address}/" if sys.argv[1] == "proxy" else "/"
        link.request("GET", target, headers={"Host": "api.example.test"})
        print(link.getresponse().read())
    """
    assert "answer-" in user.round_trip(python(agent, via), events=1).out


@pytest.mark.parametrize(
    ("host", "port"), [("mail.example.test", 25), ("db.example.test", 5432), ("127.0.0.1", 5432), ("::1", 5432)]
)
@pytest.mark.slow
def test_another_protocol_passes_with_a_warning_and_is_blocked_in_replay(user, host, port):
    recorded = user.record(python(TALK, host, port))
    assert "hello" in recorded.out
    assert "warning" in recorded.err and f":{port}" in recorded.err
    replayed = user.replay(python(TALK, host, port))
    assert (replayed.code, replayed.reasons) == (123, ["blocked"])
    assert host in replayed.err and f":{port}" in replayed.err and "hello" not in replayed.out


@pytest.mark.parametrize("isolate", ["on", "off"])
@pytest.mark.slow
def test_other_bytes_inside_connect_pass_and_are_blocked_in_replay(user, isolate):
    agent = python("""
        import http.client, os
        link = http.client.HTTPConnection(os.environ["HTTPS_PROXY"].removeprefix("http://"))
        link.set_tunnel("db.example.test", 5432)
        link.connect()
        link.sock.sendall(b"\\0\\0\\0\\x08hello")
        print(link.sock.recv(100))
    """)
    assert "hello" in user.record(agent, "--isolate", isolate).out
    replayed = user.replay(agent, "--isolate", isolate)
    assert (replayed.code, replayed.reasons) == (123, ["blocked"])
    assert "db.example.test:5432" in replayed.err


@pytest.mark.parametrize("host", ["stats.example.test", "2001:db8::10", "127.0.0.1"])
@pytest.mark.slow
def test_udp_passes_with_a_warning_and_is_blocked_in_replay(user, host):
    recorded = user.record(python(DATAGRAM, host, "wait"))
    assert recorded.out == "b'echo ping!'\n"
    assert "warning" in recorded.err and ":8125" in recorded.err
    replayed = user.replay(python(DATAGRAM, host, "leave"))
    assert (replayed.code, replayed.reasons) == (123, ["blocked"])
    assert host in replayed.err


def test_bytes_sent_just_before_exit_still_pass_while_recording(user):
    heard = len(user.world.contacts())
    recorded = user.record(["bash", "-c", r"printf '\0\0hello' > /dev/tcp/db.example.test/5432"])
    wait_for(lambda: "tcp database" in user.world.contacts()[heard:], seconds=10)
    assert "db.example.test:5432" in recorded.err


@pytest.mark.slow
def test_a_client_with_a_proxy_of_its_own_is_recorded_by_where_its_request_was_going(user):
    command = ["curl", "-sS", "--proxy", "proxy.example.test:80", "http://missing.example.test/"]
    assert "answer-" in user.round_trip(command, events=1).out
    assert user.replay([*command[:2], command[-1]]).code == 0


def test_a_txt_record_is_live_data(user):
    agent = python("""
        import socket
        link = socket.socket(type=socket.SOCK_DGRAM)
        link.connect((open("/etc/resolv.conf").read().split()[1], 53))
        link.send(b"id\\1\\0\\0\\1" + bytes(6) + b"\\7example\\4test\\0\\0\\x10\\0\\1")
        print(b"hello" in link.recv(512))
    """)
    assert user.record(agent).out == "True\n"
    replayed = user.replay(agent)
    assert (replayed.out, replayed.reasons) == ("False\n", ["blocked"])


@pytest.mark.parametrize("isolate", ["on", "off"])
@pytest.mark.slow
def test_a_request_sent_just_before_exit_still_counts(user, isolate):
    user.record(NOTHING)
    script = 'printf "GET http://api.example.test/ HTTP/1.1\\r\\nHost: api.example.test\\r\\n\\r\\n"'
    agent = ["bash", "-c", script + " > /dev/tcp/127.0.0.1/${RETAPE_URL##*:}"]
    assert user.replay(agent, "--isolate", isolate).code == 123


def test_the_command_keeps_its_ids_folder_and_open_files(user):
    reader, writer = os.pipe()
    script = f"id -u; pwd; echo made > made.txt; echo piped >&{writer}; grep CapEff /proc/self/status"
    recorded = user.record(["bash", "-c", script], "--isolate", "on", pass_fds=[writer])
    os.close(writer)
    assert recorded.out.split() == [str(user.uid), str(user.folder), "CapEff:", "0" * 16]
    assert (user.folder / "made.txt").stat().st_uid == user.uid
    with open(reader) as pipe:
        assert pipe.read() == "piped\n"


def test_the_command_inherits_none_of_retapes_own_files(user):
    listing = ["ls", "/proc/self/fd"]
    assert user.record(listing, "--isolate", "on").out == user.run(listing).out


@pytest.mark.skipif(os.name != "posix" or os.getuid() != 0, reason="needs root")
@pytest.mark.parametrize("prefix", [[], ["setpriv", "--bounding-set=-sys_admin,-net_admin"]])
@pytest.mark.slow
def test_root_keeps_its_access_to_other_users_files(root, prefix):
    private = root.folder / "private"
    private.write_text("mine")
    private.chmod(0o600)
    os.chown(private, NOBODY, NOBODY)
    assert root.round_trip(["cat", private], "--isolate", "on", events=0, prefix=prefix).out == "mine"


def test_replay_takes_the_network_from_retape_itself(user):
    agent = python("""
        import os, urllib.request
        try:
            urllib.request.urlopen(os.environ["RETAPE_URL"])
        except OSError:
            pass
        retape = open(f"/proc/{os.getppid()}/stat").read().split()[3]
        print(len(open(f"/proc/{retape}/net/udp").readlines()) > 1)
    """)
    assert user.record(agent).out == "True\n"
    assert user.replay(agent).out == "False\n"


@pytest.mark.slow
def test_retape_runs_inside_retape(user):
    inner = [RETAPE, "record", "inner.tape", "--force", "--isolate", "on", "--"]
    assert "answer-" in user.round_trip([*inner, *python(FETCH, "api.example.test")], events=1).out


@pytest.mark.parametrize("denied", [None, "unshare", "mount"])
@pytest.mark.slow
def test_auto_falls_back_and_says_so_in_one_line_and_in_the_report(user, denied):
    prefix = forbidding(denied) if denied else NO_NAMESPACES
    agent = python("import urllib.request; print(urllib.request.urlopen('https://api.example.test').read())")
    recorded, replayed = user.record(agent, prefix=prefix), user.replay(agent, prefix=prefix)
    assert (replayed.code, replayed.out) == (0, recorded.out)
    assert replayed.report["isolation"] == "variables"
    assert recorded.err.count("weaker") == replayed.err.count("weaker") == 1


def test_a_recording_that_fell_back_still_warns_that_it_saw_nothing(user):
    assert "no calls" in user.record(python(FETCH, "api.example.test"), prefix=NO_NAMESPACES).err


def test_on_exits_125_without_running_the_command_where_namespaces_are_refused(user):
    recorded = user.record(["touch", "ran"], "--isolate", "on", prefix=NO_NAMESPACES)
    assert recorded.code == 125
    assert "retape doctor" in recorded.err
    assert list(user.folder.iterdir()) == []


@pytest.mark.parametrize(("first", "second"), [("on", "off"), ("off", "on")])
@pytest.mark.parametrize("url", ["https://api.example.test/", "http://localhost:11434/"])
@pytest.mark.slow
def test_a_cassette_replays_under_the_other_isolation(user, first, second, url):
    agent = python("import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read())", url)
    recorded, replayed = user.record(agent, "--isolate", first), user.replay(agent, "--isolate", second)
    assert (replayed.code, replayed.out) == (0, recorded.out)
