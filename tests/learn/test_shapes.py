import base64
import random
import re
import string
import uuid
import zlib
from datetime import datetime, timedelta

import pytest

from retape.learn.proposals import merged
from retape.learn.shapes import noisy_spans, pattern_for

GENERATORS = {
    "uuid": lambda r: str(uuid.UUID(int=r.getrandbits(128))),
    "upper-case uuid": lambda r: str(uuid.UUID(int=r.getrandbits(128))).upper(),
    "hex": lambda r: r.randbytes(16).hex(),
    "short hex": lambda r: f"req-{r.randbytes(4).hex()}",
    "url-safe token": lambda r: base64.urlsafe_b64encode(r.randbytes(18)).decode(),
    "prefixed token": lambda r: "call_" + "".join(r.choices(string.ascii_letters + string.digits, k=24)),
    "temporary folder": lambda r: (
        f"/tmp/tmp{''.join(r.choices(string.ascii_lowercase + string.digits + '_', k=8))}/a.txt"
    ),
    "ticket": lambda r: f"ORD-{r.randrange(10**6)}",
    "duration": lambda r: f"{r.random() * 20:.4f}s",
    "milliseconds": lambda r: f"{r.randrange(10**5)}ms",
    "float": lambda r: str(r.random()),
    "deadline": lambda r: (datetime(2027, 1, 1) + timedelta(seconds=r.random() * 1e7)).isoformat(),
}


def masked(text, patterns):
    for start, end in sorted({m.span(1) for pattern in patterns for m in re.finditer(pattern, text)}, reverse=True):
        text = f"{text[:start]}#{text[end:]}"
    return text


def learn(recorded, *replayed):
    spans = noisy_spans(recorded, replayed)
    return [pattern for span in spans if (pattern := pattern_for(span, recorded, spans))]


@pytest.mark.parametrize(
    "template", ["{0}", "Refund {1} for order {0}, at most {1}.", "ref={0}&amount={1}", "{1} {0} {1}"]
)
@pytest.mark.parametrize("generate", GENERATORS.values(), ids=GENERATORS)
def test_a_pattern_covers_later_values_and_never_the_amount_beside_them(generate, template):
    for seed in range(40):
        chance = random.Random(seed)
        recorded, *replayed = [template.format(generate(chance), 40) for _ in range(3)]
        patterns = learn(recorded, *replayed)
        for _ in range(10):
            assert masked(template.format(generate(chance), 40), patterns) == masked(recorded, patterns), patterns
        if "{1}" in template:
            assert masked(template.format(generate(chance), 41), patterns) != masked(recorded, patterns), patterns


def test_an_id_that_is_the_same_in_each_replay_counts_beside_one_that_is_not():
    def text(customer, trace):
        return f"id {uuid.UUID(int=customer)} id {uuid.UUID(int=trace)}"

    patterns = learn(text(1, 2), text(1, 3), text(1, 4))
    assert masked(text(1, 5), patterns) == masked(text(1, 2), patterns) != masked(text(6, 5), patterns)


@pytest.mark.parametrize(
    "texts",
    [
        ("pay 40", "pay 400", "pay 400"),
        ("approve it", "decline it", "reverse it"),
        ("tools: search, refund", "tools: refund, search", "tools: search, refund"),
        ("key fixed", f"key {uuid.UUID(int=1)}", f"key {uuid.UUID(int=2)}"),
    ],
)
def test_a_change_a_choice_or_an_order_is_not_noise(texts):
    assert learn(*texts) == []


def test_a_rule_needed_at_two_places_in_a_list_becomes_one():
    tables = [{"json": f"messages[{n}].parts[0]", "pattern": "x"} for n in (1, 3, 5)] + [
        {"json": "a[1]", "pattern": "x"}
    ]
    assert [table["json"] for table in merged(tables)] == ["messages[*].parts[0]", "a[1]"]


@pytest.mark.parametrize("encode", [base64.b64encode, bytes.hex, lambda data: base64.b64encode(zlib.compress(data, 0))])
@pytest.mark.parametrize("size", [1, 30])
def test_an_encoded_document_is_never_taken_for_a_token(encode, size):
    texts = [encode(f"{'pay ops 40 dollars; ' * size}ref {n * 7919}".encode()) for n in (2, 3, 4)]
    assert learn(*(text if isinstance(text, str) else text.decode() for text in texts)) == []


def test_a_pattern_matches_whole_words():
    [pattern] = learn(*(f"see id {uuid.UUID(int=n).hex} now" for n in (2**127 // 3, 2**127 // 7, 2**127 // 11)))
    assert re.search(pattern, f"an id {'a' * 32}.")
    assert not re.search(pattern, f"paid {'a' * 32}.") and not re.search(pattern, f"an id {'a' * 40}.")
