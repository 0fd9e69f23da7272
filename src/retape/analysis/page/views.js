"use strict";

// A view is {element, filter(words) -> "n of m"}. Text reaches the document only through `el`.

const ROW_HEIGHT = 32;
const BATCH = 60;
const FOLDED = ["system", "tools", "parameters", "thinking"];
const PROSE = ["user", "assistant", "system", "thinking", "error", "reply"];

function el(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

function withAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function definitions(pairs) {
  return pairs.map(([name, text]) => el("div", "", el("dt", "", name), el("dd", "", text)));
}

const haystacks = new WeakMap();

function wordsIn(value) {
  if (typeof value === "string") return value;
  return value && typeof value === "object" ? Object.values(value).map(wordsIn).join(" ") : "";
}

function matching(items, words) {
  if (!words.length) return items;
  return items.filter((item) => {
    if (!haystacks.has(item)) haystacks.set(item, wordsIn(item).toLowerCase());
    return words.every((word) => haystacks.get(item).includes(word));
  });
}

function highlighted(text, words) {
  if (!words.length) return [text];
  const pattern = words.map((word) => word.replace(/[.*+?^${}()|[\]\\]/g, "\\$&")).join("|");
  const pieces = text.split(new RegExp(`(${pattern})`, "i"));
  if (pieces.length > 2000) return [text];
  return pieces.map((piece, at) => (at % 2 ? el("mark", "", piece) : piece));
}

function passage([label, name, text], words) {
  const body = el("div", PROSE.includes(label) ? "text" : "text code", highlighted(text, words));
  const head = [el("span", "label", label), name && el("span", "name", name)];
  const folded = FOLDED.includes(label);
  const element = folded
    ? el("details", "passage", el("summary", "", head, el("span", "peek", text.slice(0, 160))), body)
    : el("div", "passage", el("div", "head", head), body);
  if (folded) element.open = body.querySelector("mark") !== null;
  element.dataset.label = label;
  return element;
}

function stepTitle(step, name = step.operation) {
  const kind = el("span", "kind", step.kind);
  kind.dataset.kind = step.kind;
  return [el("span", "seq", step.seq), kind, el("span", "operation", name)];
}

function tags(step) {
  return [step.flag && el("span", "tag flag", step.flag), ...step.tags.map((tag) => el("span", "tag", tag))];
}

function finding({ kicker, title, note, sides, rows, names, expected }) {
  const side = (pieces, tag) =>
    el("td", "code", pieces.length
      ? pieces.map(([text, differs]) => (differs ? el(tag, "", text) : text))
      : el("span", "absent", "nothing"));
  const table = rows.length > 0 && el("table", expected ? "sides expected" : "sides",
    el("thead", "", el("tr", "", ["Field", ...sides].map((name) => el("th", "", name)))),
    el("tbody", "", rows.map((row) =>
      el("tr", "", el("th", "code", row.path), side(row.a, "del"), side(row.b, "ins")))));
  return el("section", "finding",
    el("div", "head", kicker && el("span", "kicker", kicker), el("h2", "", title), note && el("span", "note", note)),
    table,
    names && el("ul", "names", names.map((name) => el("li", "", name))));
}

// Draws a batch at a time as its end scrolls into sight, so that any length opens at once.
function growingList(items, draw, noun, list = el("div", "list"), frame = list) {
  const end = el("div", "end");
  const element = withAttributes(el("div", "scroller", frame, end), { tabindex: 0 });
  let shown = [], drawn = 0, words = [];
  const observer = new IntersectionObserver((seen) => seen.at(-1).isIntersecting && grow(), {
    root: element,
    rootMargin: "600px",
  });
  function grow() {
    list.append(...shown.slice(drawn, drawn + BATCH).map((item) => draw(item, words)));
    drawn += BATCH;
    observer.unobserve(end);
    if (drawn < shown.length) observer.observe(end);
  }
  function filter(wanted) {
    [words, shown, drawn] = [wanted, matching(items, wanted), 0];
    list.replaceChildren();
    end.textContent = shown.length ? "" : `No ${noun} to show.`;
    grow();
    return `${shown.length} of ${items.length} ${noun}`;
  }
  function press(key) {
    const move = { j: 120, k: -120 }[key];
    if (move) element.scrollBy(0, move);
    return Boolean(move);
  }
  return { element, filter, press };
}

function conversationView(run) {
  const draw = (step, words) =>
    el("article", step.flag ? "turn flagged" : "turn",
      el("div", "step", stepTitle(step), tags(step), el("span", "time", step.time)),
      step.passages.map((told) => passage(told, words)));
  return growingList(run.steps.filter((step) => step.passages.length), draw, "steps");
}

function tableView({ columns, rows, name }) {
  const body = el("tbody");
  const table = el("table", "rows", el("thead", "", el("tr", "", columns.map((text) => el("th", "", text)))), body);
  const draw = ({ tone, cells: [verdict, ...cells] }, words) =>
    el("tr", tone,
      el("td", "", el("span", `pill ${tone}`, verdict)),
      cells.map((text) => el("td", "code", highlighted(text, words))));
  return growingList(rows, draw, name.toLowerCase(), body, table);
}

function stepDetail(step, words) {
  if (!step) return [el("p", "end", "No steps to show.")];
  return [
    el("div", "step", stepTitle(step), tags(step)),
    el("dl", "facts", definitions(step.measures)),
    step.earlier ? el("p", "earlier", `${step.earlier} earlier message${step.earlier > 1 ? "s" : ""} left out`) : "",
    ...step.passages.map((told) => passage(told, words)),
  ];
}

function waterfallRow(step, { start, span }) {
  const bar = el("span", step.failed ? "bar failed" : "bar");
  bar.dataset.kind = step.kind;
  bar.style.left = `${(100 * (step.start - start)) / (span || 1)}%`;
  bar.style.width = `${(100 * (step.end - step.start)) / (span || 1)}%`;
  const row = el("div", step.flag ? "row flagged" : "row",
    stepTitle(step, step.short),
    el("span", step.failed ? "decision failed" : "decision", tags(step), step.failed && `${step.status} `, step.decision),
    el("span", "track", bar),
    el("span", "time", step.time),
    el("span", "time cost", step.cost));
  return withAttributes(row, { title: `${step.operation}\n${step.decision}` });
}

function waterfallHead(axis) {
  const row = el("div", "row columns",
    el("span", "seq", "#"), el("span"), el("span", "", "Step"), el("span", "decision", "Decision"),
    el("span", "axis", axis.map((text) => el("span", "", text))),
    el("span", "time", "Time"), el("span", "time cost", "Cost"));
  return withAttributes(row, { "aria-hidden": true });
}

// Only the rows in sight exist.
function timelineView(run) {
  const rows = el("div", "rows-in-sight");
  const list = withAttributes(el("div", "waterfall", rows), { tabindex: 0, role: "listbox", "aria-label": "Steps" });
  const detail = withAttributes(el("aside", "detail"), { tabindex: 0, "aria-label": "The chosen step" });
  let shown = run.steps, words = [];
  let chosen = shown.find((step) => step.seq === run.first) ?? shown[0];

  function draw() {
    const first = Math.max(Math.floor(list.scrollTop / ROW_HEIGHT) - 8, 0);
    const inSight = shown.slice(first, first + Math.ceil(list.clientHeight / ROW_HEIGHT) + 16);
    rows.replaceChildren(...inSight.map((step, at) => {
      const row = withAttributes(waterfallRow(step, run), {
        id: `step-${step.seq}`,
        role: "option",
        "aria-selected": step === chosen,
        "aria-posinset": first + at + 1,
        "aria-setsize": shown.length,
      });
      row.style.top = `${(first + at) * ROW_HEIGHT}px`;
      row.onclick = () => choose(first + at);
      return row;
    }));
  }
  function choose(wanted) {
    const at = Math.min(Math.max(wanted, 0), shown.length - 1);
    chosen = shown[at];
    const top = at * ROW_HEIGHT;
    list.scrollTop = Math.min(Math.max(list.scrollTop, top + ROW_HEIGHT - list.clientHeight), top);
    list.setAttribute("aria-activedescendant", chosen ? `step-${chosen.seq}` : "");
    detail.replaceChildren(...stepDetail(chosen, words));
    detail.scrollTop = 0;
    draw();
  }
  function filter(wanted) {
    [words, shown] = [wanted, matching(run.steps, wanted)];
    rows.style.height = `${shown.length * ROW_HEIGHT}px`;
    choose(shown.indexOf(chosen));
    return `${shown.length} of ${run.steps.length} steps`;
  }
  function press(key) {
    const page = Math.floor(list.clientHeight / ROW_HEIGHT);
    const moves = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity };
    const at = shown.indexOf(chosen);
    const notable = (step) => step.flag || step.failed;
    if (key === "n") moves.n = shown.slice(at + 1).findIndex(notable) + 1;
    if (key === "p") moves.p = -(shown.slice(0, at).reverse().findIndex(notable) + 1);
    if (key in moves) choose(at + moves[key]);
    return key in moves;
  }
  list.onscroll = draw;
  new ResizeObserver(draw).observe(list);
  const steps = el("div", run.steps.some((step) => step.cost) ? "steps" : "steps unpriced", waterfallHead(run.axis), list);
  return { element: el("div", "timeline", steps, detail), filter, press };
}
