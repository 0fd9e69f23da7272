KEY = "sk-proj-Zq83LmxT0pVb27RkWc91YhNd5sGe"
FLAGS = ["--input-file", "prompts", "--input-file", "*.json", "--input-variable", "REGION", "--input-stdin"]


def test_inputs_are_kept_redacted_and_a_replay_names_those_that_differ(retape):
    prompt = retape.write("prompts/système 1.txt", f"Be brief.\nUse {KEY}.\nRefund up to 40.\n")
    config = retape.write("config.json", '{"password": "hunter2-hunter2", "limit": 3}')
    (retape.folder / "prompts" / "logo.png").write_bytes(b"\x89PNG\0\xff")
    secret = {"SHOP_TOKEN": "b71c09d2e8f34a56"}
    flags = [*FLAGS, "--input-variable", "SHOP_TOKEN"]
    assert retape.record(["cat"], *flags, input="ticket 7\n", env={"REGION": "eu", **secret}).stdout == "ticket 7\n"
    kept = b"".join(event.response.body.read() for event in retape.events()).decode()
    assert {event.kind for event in retape.events()} == {"input"}
    assert all(text in kept for text in ("Refund up to 40", "ticket 7", '"eu"', "sha256"))
    assert not any(text in kept for text in (KEY, "hunter2", secret["SHOP_TOKEN"]))

    same = retape.replay(["cat"], input="ticket 7\n", env={"REGION": "eu"})
    assert (same.stdout, same.report["warnings"]) == ("ticket 7\n", [])

    prompt.write_text(prompt.read_text().replace("40", "400"))
    config.unlink()
    changed = retape.replay(["cat"], input="ticket 8\n", env={"REGION": "mars"})
    assert [warning.partition(". Step")[0] for warning in changed.report["warnings"]] == [
        "the input file prompts/système 1.txt differs, from line 3",
        "the input file config.json is missing",
        "the input variable REGION differs",
        "the input stdin differs, from line 1",
    ]
    assert "REGION differs" in changed.stderr and "mars" not in changed.stderr


def test_an_input_that_is_not_there_stops_the_recording_before_it_starts(retape):
    done = retape.record(["touch", "ran"], "--input-file", "promt.txt", expect=125)
    assert "promt.txt is no file" in done.stderr
    assert list(retape.folder.iterdir()) == []
