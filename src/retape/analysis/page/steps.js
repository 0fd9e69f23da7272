
// Drawing one step: its heading, and the panes of its detail.

const LAST_MESSAGES = 60;

const isFault = (step) => Boolean(step.flags || step.failed);
const wholeStep = (step, run) => step.seq && `retape show ${run.tape} ${step.seq} --all`;
const isDefinition = (number) => contents.passages[number].label === "definition";
const stepPath = (view, step, pane) => [view, step.key, pane].filter(Boolean).join("/");

function kindOf(step) {
  return el("span.kind", { "data-kind": step.kind }, step.kind);
}

// Whether messages, and not only a prompt or tools, have left the context.
const losesHistory = (step) => step.turns.some((turn) => turn.changes.some((each) =>
  each.removed?.some((number) => !FOLDED.includes(contents.passages[number].label))));

function tags(step, run) {
  return [
    step.flags?.map((flag) => el("span.tag.flag", flag)),
    step.failed && el("span.tag.flag", `failed: ${step.status}`),
    step.tags.map((tag) => el("span.tag", tag)),
    losesHistory(step) && el("span.tag.rewritten", "history cut"),
    run.agents.length > 1 && step.turns.length > 0 && el("span.tag.agent", `agent ${step.turns[0].agent + 1}`),
  ];
}

function stepHeading(step, run, path) {
  const name = step.seq ? `Step ${step.key}` : "Not recorded";
  return el("div.step",
    el("a.seq", { href: link(path) }, name), kindOf(step), el("h2", step.operation), tags(step, run),
    el("span.time", step.time));
}

function removal(numbers, whole) {
  const summary = [el("span.tag.removed", "removed"), `${plural(numbers.length, "item")} no longer in the context`];
  const draw = () => numbers.map((number) => passage(number, { whole }));
  return folded("passage.gone", summary, draw, numbers.some((number) => hasHit(textOf(number))));
}

function change(each, whole, tag) {
  if (each.removed) return removal(each.removed, whole);
  if (each.edits) return passage(each.rewritten, { tag: "rewritten", change: each, whole });
  return passage(each.added, { tag, whole });
}

// What is new in a step, and what came of it.
function news(step, run) {
  const whole = wholeStep(step, run);
  const turns = step.turns.map((turn) => {
    const tools = turn.changes.filter((each) => each.added !== undefined && isDefinition(each.added));
    const names = tools.map((each) => contents.passages[each.added].name).join(", ");
    const drawTools = () => tools.map((each) => passage(each.added, { whole }));
    const isAsked = tools.some((each) => hasHit(passageWords(each.added)));
    return [
      tools.length > 0 && folded("passage", [el("span.label", plural(tools.length, "new tool")), el("span.peek", names)], drawTools, isAsked),
      turn.changes.filter((each) => !tools.includes(each)).map((each) => change(each, whole)),
      turn.since && !turn.changes.length && notice(`Nothing was added to what step ${turn.since} saw and said.`),
      turn.reply.map((number) => passage(number, { whole })),
    ];
  });
  return [
    step.findings?.map((number) => card({ ...sheet.findings[number], links: [] })),
    step.seq && step.findings?.length && el("p.note", "As recorded:"),
    turns,
    step.passages.map((number) => passage(number, { whole })),
  ];
}

function commands(step, run) {
  const { tape, command } = run, { seq } = step;
  const known = [
    ["Change this answer", `retape fork ${tape} fork.tape --at ${seq} --status 503 --reason 'step ${seq} fails'`],
    ["Ask the model again from here (live)", `retape update ${tape} --from ${seq} --out retry.tape --reason 'again from step ${seq}' -- ${command}`],
  ];
  return step.served && el("div.commands", known.map(([name, line]) =>
    el("section", el("div.head", el("span.label", name), copyButton(`the command: ${name}`, visible(line))), el("pre", line))));
}

function stepPane(step, run, view) {
  const turn = step.turns.at(-1);
  return [
    news(step, run),
    turn?.since && el("p.note.since",
      "This is what changed since ", el("a", { href: link(`${view}/${turn.since}`) }, `step ${turn.since}`), ". ",
      el("a", { href: link(stepPath(view, step, "context")) }, "Context"), " has all that the model saw."),
    commands(step, run),
  ];
}

function contextPane(step, run) {
  const turn = step.turns.at(-1), whole = wholeStep(step, run);
  const numbers = sequence(contents.contexts, turn.context);
  const changesAt = Map.groupBy(turn.since ? turn.changes : [], (each) => each.at);
  const draw = (at) => {
    const here = changesAt.get(at) ?? [];
    const isNew = here.some((each) => !each.removed);
    return [here.map((each) => change(each, whole, "added")), !isNew && at < numbers.length && passage(numbers[at], { whole })];
  };
  const places = [...numbers.keys(), numbers.length].filter((at) => at === numbers.length || changesAt.has(at) || !isDefinition(numbers[at]));
  const earlier = places.slice(2, -LAST_MESSAGES);
  const held = {
    rebuilt: "The provider held the earlier messages. They are shown from the steps that sent them.",
    missing: "The provider held earlier messages that are not in this request.",
  }[turn.held];
  return [
    el("p.note", "All that the model saw, in order. Tools has the tool definitions."),
    held && notice(held),
    earlier.length
      ? [places.slice(0, 2).map(draw), expander(`Show ${plural(earlier.length, "earlier message")}`, () => earlier.map(draw)), places.slice(-LAST_MESSAGES).map(draw)]
      : places.map(draw),
  ];
}

function toolsPane(step, run) {
  const tools = sequence(contents.contexts, step.turns.at(-1).context).filter(isDefinition);
  if (!tools.length) return el("p.note", "The model was given no tools.");
  return tools.map((number) => passage(number, { whole: wholeStep(step, run), open: tools.length <= 8 }));
}

function rawPane(step, run) {
  const block = (name, text) => el("section.passage",
    el("div.head", el("span.label", name)), el("span.actions", copyButton(`the ${name}`, text)), clamped(el("pre", text), text));
  const sides = [["replayed request", step.replayed], ...Object.entries(step.raw)];
  const drawn = sides.filter(([, number]) => number !== undefined).map(([side, number]) => {
    const element = el("div");
    rawMessage(number).then(({ head, body, leftOut }) => element.append(el("div",
      block(`${side} head`, head),
      body && block(`${side} body`, body),
      number === step.replayed && step.replayedNotice && notice(step.replayedNotice),
      leftOut && notice(leftOut, number !== step.replayed && [" See it: ", el("code", `retape show ${run.tape} ${step.seq} ${side === "messages" ? "--json" : `--body ${side}`}`)]))));
    return element;
  });
  return [drawn.length ? drawn : notice("The report does not hold this request."), commands(step, run)];
}

const PANES = { step: stepPane, context: contextPane, tools: toolsPane, raw: rawPane };
const panesOf = (step) => (step.turns.length ? Object.keys(PANES) : ["step", "raw"]);

function stepDetail(step, run, view, pane) {
  const agent = step.turns.length ? [[`agent ${step.turns[0].agent + 1}`, run.agents[step.turns[0].agent]]] : [];
  const tab = (name) => el("a", { href: link(stepPath(view, step, name)), "aria-current": name === pane }, name[0].toUpperCase() + name.slice(1));
  return [
    stepHeading(step, run, stepPath(view, step)),
    el("dl.facts", definitions([...agent, ...step.measures])),
    el("div.panes", panesOf(step).map(tab)),
    PANES[pane](step, run, view),
  ];
}

const passageWords = (number) => `${contents.passages[number].name ?? ""} ${textOf(number)}`;

function cardWords({ kicker, title, note, text, rows = [], cells = [], cases, passages = [] }) {
  const sides = rows.map(({ path, old, edits }) => [path, old, stretches(old, edits).map(([same, , come]) => same + come).join("")]);
  return [kicker, title, note, text, sides, cells.map((cell) => [cell.title, cell.text]), cases, passages.map(passageWords)];
}

function stepWords(step) {
  const changes = step.turns.flatMap((turn) => [...turn.changes.map((each) => each.added ?? each.rewritten), ...turn.reply]);
  const numbers = [...changes, ...step.passages].filter((number) => number !== undefined);
  return [
    step.kind, step.operation, step.status, step.decision, step.tags, step.flags, step.failed ? "failed" : "",
    numbers.map(passageWords), step.findings?.map((number) => cardWords(sheet.findings[number])),
  ];
}
