import json
import random

from retape.redaction.layouts import Layouts

NAMES = ["content", "text", "index", "type", "choices", "delta", "id", 'odd":', "t\\u0065xt", "7"]
TEXTS = ["", "word", '"', "\\", '":"', "42", '{"text": "x"}', "é\n"]


def shape(chance, depth=0):
    """A document with %s for each string and %d for each number."""
    if depth == 0 or (depth < 4 and chance.random() < 0.3):
        names = [name if "\\" in name else json.dumps(name)[1:-1] for name in chance.sample(NAMES, 4)]
        return (
            "{" + ",".join(f'"{name}"{chance.choice([":", " : "])}{shape(chance, depth + 1)}' for name in names) + "}"
        )
    if depth < 4 and chance.random() < 0.2:
        return f"[{shape(chance, depth + 1)}, {shape(chance, depth + 1)}]"
    return chance.choice(["%s", "%s", "%s", "%d", "%d", "%?", "%?", "-%d.%d", "null"])


def filled(chance, text):
    first, *rest = text.split("%")
    for part in rest:
        is_string = part[0] == "s" or (part[0] == "?" and chance.random() < 0.5)
        first += (json.dumps(chance.choice(TEXTS)) if is_string else str(chance.randrange(200))) + part[1:]
    return first.encode()


def test_a_known_layout_gives_what_a_walk_does_even_of_damaged_events():
    chance, found = random.Random(1), 0
    layouts = Layouts(frozenset(("content", "text")), frozenset(("index",)))
    for _ in range(200):
        text = shape(chance)
        if chance.random() < 0.5:
            at = chance.choice([at for at in range(1, len(text)) if text[at - 1] != "%"])
            text = text[:at] + chance.choice(['"', ":", "}", "]", "\\", ",", "}[", ""]) + chance.choice([text[at:], ""])
        for _ in range(5):
            payload = filled(chance, text)
            read = layouts.read(payload)
            assert read == layouts.walk(payload), payload
            found += len(read[1])
    assert found > 300


def test_events_that_differ_only_in_their_values_are_walked_once(monkeypatch):
    layouts = Layouts(frozenset(("delta",)), frozenset(("index",)))
    layouts.read(b'{"type":"text","index":0,"delta":"a","sequence_number":9,"obfuscation":"xY"}')
    monkeypatch.delattr("retape.redaction.layouts.tokens")
    read = layouts.read(b'{"type":"text","index":12,"delta":"b\\"c","sequence_number":10,"obfuscation":"q"}')
    assert read == ((b"text", b"12"), [(("delta",), 35, b'b\\"c')])
