"""Two runs, aligned decision by decision, and what else differs between them."""

from __future__ import annotations

import json
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from rapidfuzz.distance import LCSseq, Levenshtein

from retape.analysis.decisions import Act, Decision, RunNoise, comparable, decisions_of, words
from retape.analysis.file_changes import FileDifference, file_differences
from retape.analysis.story import Story
from retape.jsontext.canonical import canonical
from retape.jsontext.paths import spell
from retape.jsontext.values import Object, obj
from retape.matching.differences import differences
from retape.matching.keys import built_in_ignore, built_in_optional, tool_output_rules
from retape.matching.noise import Steps
from retape.matching.places import Places
from retape.matching.report import ABSENT
from retape.matching.rules import IgnoreRule, OptionalRule
from retape.matching.secrets import SecretBindings
from retape.matching.standards import standard_for
from retape.matching.tolerance import Bindings, Excuse
from retape.redaction.placeholders import without_credentials
from retape.store.events import Kind


class Change(StrEnum):
    SAME = "same"
    CHANGED = "changed"
    ADDED = "added"
    REMOVED = "removed"
    MOVED = "moved"


class Field(NamedTuple):
    path: str
    a: Any
    b: Any
    absent: str | None = None
    """`a` or `b`, if that run lacks the field."""


@dataclass(slots=True)
class Pair:
    """A decision of one run, and its counterpart in the other."""

    change: Change
    a: Decision | None
    b: Decision | None
    fields: list[Field] = field(default_factory=list)
    effects: list[Pair] = field(default_factory=list)
    """The requests that differ because this tool call does."""

    @property
    def decision(self) -> Decision:
        decision = self.a or self.b
        assert decision is not None
        return decision


@dataclass(slots=True)
class Diff:
    a: Story
    b: Story
    pairs: list[Pair]
    """All decisions of both runs, in order."""
    differences: list[Pair]
    warnings: list[str]
    """What was changed besides: the model, its revision, its parameters, an input."""
    notes: list[str]
    """What the model was told differently, and so may explain the differences."""

    @property
    def files(self) -> list[FileDifference]:
        return file_differences(self.a.cassette, self.b.cassette)

    @property
    def same_decisions(self) -> bool:
        return not self.differences

    @property
    def same_actions(self) -> bool:
        """Whether all is the same but for the final answer."""
        return all(pair.decision.act is Act.ANSWER for pair in self.differences)


def diff_stories(
    a: Story,
    b: Story,
    rules: Sequence[IgnoreRule] = (),
    *,
    answers: bool = True,
    optional: Sequence[OptionalRule] = (),
    match_headers: Sequence[str] = (),
) -> Diff:
    """`rules` add to those that the runs were recorded under. `answers=False` leaves the final answer out.

    B is judged as a replay against A would be, and so by the standard of A's format.
    """
    format_, places = a.cassette.format, Places(a.cassette.header.places, b.cassette.header.places)
    rules = [*rules, *_recorded_rules(a), *_recorded_rules(b), *_shipped_rules(format_), *places.rules()]
    standard, optional = standard_for(format_), [*optional, *built_in_optional(format_)]
    runs = RunNoise(a, standard, rules, optional, match_headers), RunNoise(b, standard, rules, optional, match_headers)
    ours, theirs = ([each for each in decisions_of(run) if answers or each.act is not Act.ANSWER] for run in runs)
    pairs, bindings = _compare(ours, theirs, runs, Bindings(standard))
    if bindings.bound and any(pair.change is not Change.SAME for pair in pairs):
        # Steps that differ only in an id can be told apart once it is known which id stands for which.
        pairs, _ = _compare(ours, theirs, runs, bindings)
    found = _fold_effects(pairs)
    causes = [*_other_prompts(*runs), *_other_outcome(pairs)] if found else []
    return Diff(a, b, pairs, found, [*_confounds(a, b), *_other_secrets(pairs)], causes)


def _compare(
    a: list[Decision], b: list[Decision], runs: tuple[RunNoise, RunNoise], known: Bindings
) -> tuple[list[Pair], Bindings]:
    """Align the decisions, with the ids in `known`. Then compare each pair in order, binding ids as replay does."""
    run_a, run_b = runs
    masked_a = {id(each): run_a.mask(each.step, each.compared) for each in a}
    masked_b = {id(each): run_b.mask(each.step, _with_ids_of_a(each, known)) for each in b}
    keys_a = [run_a.key(each, run_b, known.bound) for each in masked_a.values()]
    keys_b = [run_b.key(each, run_a, known.bound) for each in masked_b.values()]
    pairs, bindings = _align(a, b, keys_a, keys_b), Bindings(run_a.standard)
    for pair in pairs:
        if pair.a is None or pair.b is None:
            continue
        old, new = masked_a[id(pair.a)], masked_b[id(pair.b)]
        if bindings.renamed or known.renamed:
            new = run_b.mask(pair.b.step, _with_ids_of_a(pair.b, bindings))
        ours, theirs = old.content, new.content
        comparison = bindings.compare(old.slots, run_a.now(pair.a.time), new.slots, run_b.now(pair.b.time))
        if pair.a.act is Act.ANSWER:
            alike = run_a.key(old, run_b) == run_b.key(new, run_a)
            same = (alike and comparison.holds) or canonical(words(ours["answer"])) == canonical(
                words(theirs["answer"])
            )
        else:
            same = comparison.holds and len({without_credentials(canonical(side.shape)) for side in (old, new)}) == 1
        if not same:
            pair.change = Change.CHANGED
            # The same moment as a number and as text is excused in its place, and is a change all the same.
            for changed in [*_differing_fields(ours, theirs, comparison.excuses)] or _differing_fields(
                ours, theirs, []
            ):
                sent = json.loads(bindings.as_sent(json.dumps(changed.b)))
                pair.fields.append(changed._replace(b=sent))
        bindings.commit(comparison)
    return pairs, bindings


def _with_ids_of_a(decision: Decision, bindings: Bindings) -> Object:
    content = decision.compared
    return obj(json.loads(bindings.text_as_recorded(json.dumps(content)))) if bindings.renamed else content


def _differing_fields(a: Any, b: Any, excuses: list[Excuse], path: Steps = ()) -> Iterator[Field]:
    if isinstance(a, dict) and isinstance(b, dict):
        for key in a | b:
            yield from _differing_fields(a.get(key, ABSENT), b.get(key, ABSENT), excuses, (*path, key))
    elif isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        for at, (ours, theirs) in enumerate(zip(a, b, strict=True)):
            yield from _differing_fields(ours, theirs, excuses, (*path, at))
    elif not any(each.whole and path[: len(each.steps)] == each.steps for each in excuses) and differences(
        comparable(a), comparable(b), excuses, path
    ):
        absent = "a" if a is ABSENT else "b" if b is ABSENT else None
        yield Field(spell(path), None if a is ABSENT else a, None if b is ABSENT else b, absent)


def _recorded_rules(story: Story) -> list[IgnoreRule]:
    tables = story.cassette.header.rules.get("ignore", ())
    return [IgnoreRule.read(table, f"a rule in {story.cassette.name}") for table in tables]


def _shipped_rules(format_: int) -> list[IgnoreRule]:
    """Those for a model's requests are left out: no decision holds what they name."""
    return [rule for rule in (*built_in_ignore(format_), *tool_output_rules(format_)) if rule.scope.path is None]


def _align(a: list[Decision], b: list[Decision], keys_a: list[bytes], keys_b: list[bytes]) -> list[Pair]:
    """Pair each decision with its counterpart. Whether a pair's content changed is left to the caller."""
    anchors = _common(keys_a, keys_b)
    partner = dict(anchors)
    places_a, places_b = [i for i, _ in anchors], [j for _, j in anchors]
    taken = set(places_b)

    def pair_off(likeness: Callable[[Decision, bytes, int], Hashable]) -> None:
        """Pair off what is left and alike. A gap is the stretch between two anchors."""
        free: dict[Hashable, deque[int]] = defaultdict(deque)
        for j in sorted(set(range(len(b))) - taken):
            free[likeness(b[j], keys_b[j], bisect_left(places_b, j))].append(j)
        for i in sorted(set(range(len(a))) - partner.keys()):
            if alike := free.get(likeness(a[i], keys_a[i], bisect_left(places_a, i))):
                partner[i] = alike.popleft()
                taken.add(partner[i])

    pair_off(lambda decision, key, gap: key)
    pair_off(lambda decision, key, gap: (decision.act, decision.name, None if decision.act is Act.ANSWER else gap))
    pair_off(lambda decision, key, gap: (decision.act, gap))

    placed: list[tuple[tuple[int, int, int], Pair]] = []
    for i, ours in enumerate(a):
        j = partner.get(i)
        if j is None:
            pair = Pair(Change.REMOVED, ours, None)
        else:
            first, last = sorted((bisect_left(places_a, i), bisect_left(places_b, j)))
            raced = all(_overlap(ours, a[x]) or _overlap(b[j], b[y]) for x, y in anchors[first:last])
            pair = Pair(Change.SAME if raced else Change.MOVED, ours, b[j])
        placed.append(((i, 0, 0), pair))
    # What only B has goes after the counterpart of the decision before it.
    counterpart = {j: i for i, j in partner.items()}
    after = -1
    for j, theirs in enumerate(b):
        after = counterpart.get(j, after)
        if j not in counterpart:
            placed.append(((after, 1, j), Pair(Change.ADDED, None, theirs)))
    return [pair for _, pair in sorted(placed, key=lambda item: item[0])]


def _common(a: list[bytes], b: list[bytes]) -> list[tuple[int, int]]:
    """The places of decisions that both runs made, in the same order.

    Edit distance goes first, as it keeps a changed step in place among many equal ones. Within a stretch
    that it would rewrite, a common subsequence then tells which steps only moved.
    """
    numbers: dict[bytes, int] = {}
    ours, theirs = ([numbers.setdefault(key, len(numbers)) for key in keys] for keys in (a, b))
    blocks = []
    i = j = 0
    for block in Levenshtein.editops(ours, theirs).as_matching_blocks():
        within = LCSseq.editops(ours[i : block.a], theirs[j : block.b]).as_matching_blocks()
        blocks += [(i + inner.a, j + inner.b, inner.size) for inner in within] + [(block.a, block.b, block.size)]
        i, j = block.a + block.size, block.b + block.size
    return [(i + at, j + at) for i, j, size in blocks for at in range(size)]


def _overlap(one: Decision, other: Decision) -> bool:
    """Steps that ran at the same time have no order. Two calls in one reply do."""
    first, second = one.step.entry, other.step.entry
    return first is not second and first.start < second.end and second.start < first.end


def _fold_effects(pairs: list[Pair]) -> list[Pair]:
    """A tool call, and the requests that carry it out, are one difference."""
    differing = [pair for pair in pairs if pair.change is not Change.SAME]
    calls: dict[tuple[str, int | None], list[Pair]] = defaultdict(list)
    for pair in differing:
        for side, decision in (("a", pair.a), ("b", pair.b)):
            if decision and decision.act is Act.CALL:
                calls[side, decision.seq].append(pair)
    folded = []
    for pair in differing:
        causes = calls.get(("a", pair.a.cause if pair.a else None))
        causes = causes or calls.get(("b", pair.b.cause if pair.b else None))
        if causes:
            min(causes, key=lambda call: (call.change is not pair.change, len(call.effects))).effects.append(pair)
        else:
            folded.append(pair)
    return folded


def _other_outcome(pairs: list[Pair]) -> list[str]:
    """The last tool that answered otherwise before the runs parted: often the reason that they did."""
    first = next((at for at, pair in enumerate(pairs) if pair.change is not Change.SAME), 0)
    for pair in reversed(pairs[:first]):
        a, b = pair.a, pair.b
        if a and b and None not in (a.outcome, b.outcome) and a.outcome != b.outcome:
            return [f"{a.name} (step {a.seq} of A) got another answer before the runs parted"]
    return []


def _confounds(a: Story, b: Story) -> Iterator[str]:
    """What differs besides the decisions. Each may be a second change, made at the same time."""
    ours, theirs = _settings(a), _settings(b)
    if all(each.get("the model revision") == each.get("the model") for each in (ours, theirs)):
        theirs["the model revision"] = ours["the model revision"] = set()  # it would only repeat the model
    if a.turns and b.turns:
        for name in ours | theirs:
            if ours.get(name) != theirs.get(name):
                yield f"{name} differs: {_listed(ours.get(name))} in A, {_listed(theirs.get(name))} in B"
    inputs_a, inputs_b = _inputs(a), _inputs(b)
    for name in inputs_a | inputs_b:
        if inputs_a.get(name) != inputs_b.get(name):
            yield f"the input {name} differs"
    for side, story in (("A", a), ("B", b)):
        if story.cassette.seal is None:
            yield f"{side} is unsealed: its recorder stopped early, so later steps may be missing"
    codes = [seal.exit_code for story in (a, b) if (seal := story.cassette.seal) and seal.exit_code is not None]
    if len(set(codes)) == 2:
        yield f"the exit code differs: {codes[0]} in A, {codes[1]} in B"


def _other_secrets(pairs: list[Pair]) -> Iterator[str]:
    """What a replay would list: the changes in values that redaction only guessed to be secrets."""
    secrets = SecretBindings()
    for pair in pairs:
        if pair.a and pair.b and pair.change is not Change.CHANGED:
            secrets.commit(comparison := secrets.compare(pair.a.compared, pair.b.compared, ()))
            for each in (*comparison.changes, *comparison.conflicts):
                yield f"{each.path} (step {pair.a.seq} of A) differs in a value that was redacted as a secret"


def _other_prompts(a: RunNoise, b: RunNoise) -> Iterator[str]:
    ours, theirs = _opening(a, b), _opening(b, a)
    return (f"{name} differs" for name in ours if theirs and ours[name] != theirs[name])


def _opening(run: RunNoise, other: RunNoise) -> dict[str, bytes]:
    """What the first chat of a run was told, before the model had any say."""
    step = next((step for step in run.story.steps if step.turns and step.turns[0].reply.parts), None)
    if step is None:
        return {}
    prompt = step.turns[0].prompt
    told = {
        "the system prompt": prompt.system,
        "the set of tool definitions": {tool.name: [tool.description, tool.schema] for tool in prompt.tools},
        "the first request's text": [message.text for message in prompt.messages],
    }
    return {name: run.key(run.mask(step, {name: value}), other) for name, value in told.items()}


def _settings(story: Story) -> dict[str, set[str]]:
    settings: dict[str, set[str]] = {}
    for turn in story.turns:
        named = {"the model": turn.model, "the model revision": turn.reply.revision}
        for name, value in turn.prompt.parameters.items():
            named[f"the parameter {name}"] = json.dumps(value, sort_keys=True, ensure_ascii=False)
        for name, text in named.items():
            if text:
                settings.setdefault(name, set()).add(text)
    return settings


def _inputs(story: Story) -> dict[str, object]:
    return {step.entry.operation: step.result for step in story.steps if step.entry.kind is Kind.INPUT}


def _listed(values: Iterable[str] | None) -> str:
    text = ", ".join(sorted(values or ["unset"]))
    return text if len(text) <= 120 else f"{text[:119]}…"
