
// Drawing texts, changes to them, and cards.

const FOLDED = ["system", "definition", "parameters", "thinking"];
const PROSE = ["user", "assistant", "system", "thinking", "reply"];
const LABELS = { definition: "tool", inbound: "request to the server", outbound: "the server's response" };
const SPACES = { " ": "·", "\n": "↵\n", "\t": "⇥", "\r": "␍" };
const CONTEXT = 120;

const fromTree = (tree) => (typeof tree === "string" ? tree : el(tree[0], tree.slice(1).map(fromTree)));

function clamped(body, text) {
  const shown = body.textContent, lines = shown.split("\n", 41).length + body.querySelectorAll("tr, dt").length;
  if (hasHit(text) || (shown.length < 3000 && lines <= 40)) return body;
  const frame = el("div.clamped", body);
  return [frame, expander(`Show all ${plural(text.length, "character")}`, () => frame.classList.remove("clamped"))];
}

// `whole` is the command that prints what the page had no room for.
function passage(number, { tag, change, whole, open } = {}) {
  const { label, name = "", cut, images = [] } = contents.passages[number];
  const text = textOf(number), tree = contents.trees[number];
  const source = () => el(PROSE.includes(label) ? "div.text" : "pre", text);
  const drawn = () => (tree ? fromTree(tree) : source());
  const hidesHit = () => hasHit(text) && !hasHit(drawn().textContent);

  function draw() {
    if (change) return el(PROSE.includes(label) ? "div.text" : "pre", changed(textOf(change.from), change.edits, "both"));
    let isSource = hidesHit();
    const body = el("div.body", isSource ? source() : drawn());
    const toggle = tree && tree[0] !== "pre" && button("source", "Source", () => {
      toggle.setAttribute("aria-pressed", (isSource = !isSource));
      body.replaceChildren(markHits(isSource ? source() : drawn()));
    });
    if (toggle) toggle.setAttribute("aria-pressed", isSource);
    return [
      el("span.actions", toggle, text && copyButton(`the ${label} text`, text)),
      clamped(body, text),
      cut && notice(`${plural(cut, "more character")} did not fit this page. `, whole && ["See them: ", el("code", whole)]),
      images.map((image) => image === null
        ? notice("An image did not fit this page. ", whole && ["It is in the bodies of: ", el("code", whole)])
        : el("img", { src: contents.images[image], alt: `An image in the ${label} message` })),
    ];
  }
  const head = [el("span.label", LABELS[label] ?? label), name && el("span.name", name), tag && el(`span.tag.${tag}`, tag)];
  const element = FOLDED.includes(label)
    ? folded("passage", [head, el("span.peek", text.slice(0, 200))], draw, open || change || hasHit(text))
    : el("section.passage", el("div.head", head), draw());
  element.dataset.label = name.endsWith("(failed)") ? "error" : label;
  return element;
}

// A change shows all its white space, but for single spaces between its words.
function withSpaces(text) {
  return text
    .replace(/(?<!\S) | (?!\S)|[\n\t\r]/g, (space) => SPACES[space])
    .replace(/(?! )[\p{Z}\p{Cf}]/gu, escaped);
}

// The start of a line or else of a word, not far before `at`.
function breakNear(text, at) {
  return [..."\n "].map((gap) => text.lastIndexOf(gap, at) + 1).find((start) => start > 0 && at - start < 80) ?? at;
}

// One side of a changed text, or both in one. Long stretches without a change are folded.
function changed(old, edits, side) {
  const all = stretches(old, edits);
  return all.map(([same, gone, come], at) => {
    const from = at ? breakNear(same, CONTEXT) : 0, to = gone || come ? breakNear(same, same.length - CONTEXT) : same.length;
    const middle = same.slice(from, Math.max(to, 0));
    return [
      middle.length < 2 * CONTEXT || hasHit(middle) || !(gone || come || at)
        ? same
        : [same.slice(0, from), expander(`${plural(middle.length, "unchanged character")}`, () => middle), same.slice(to)],
      side !== "new" && gone && el("del", withSpaces(gone)),
      side !== "old" && come && el("ins", withSpaces(come)),
    ];
  });
}

function sideBySide(sides, rows) {
  const cell = ({ old, edits }, side, name) => {
    const element = el("td", { "data-side": name }, changed(old, edits, side));
    return element.hasChildNodes() ? element : el("td", { "data-side": name }, el("span.absent", "nothing"));
  };
  return el(`table.sides.${sides[0] === "Recorded" ? "replay" : ""}`,
    el("thead", el("tr", ["Field", ...sides].map((name) => el("th", name)))),
    el("tbody", rows.map((row) => el("tr", el("th", row.path.split(/(?=[.[])/).map((piece) => [el("wbr"), piece])), cell(row, "old", sides[0]), cell(row, "new", sides[1])))));
}

function card({ kicker, title, note, text, tone = "", sides, rows = [], notices = [], ...more }) {
  const heading = more.case === undefined ? title : el("a", { href: caseLink(more.case) }, title);
  return el(`article.card.${tone}`,
    el("div.head",
      kicker && el("span.pill", kicker), title && el("h2", heading), note && el("span.note", note),
      more.links?.map(([name, path]) => el("a.open", { href: link(path) }, name))),
    more.cases && el("ul.names", more.cases.map((name) => el("li", el("a", { href: caseLink(name) }, name)))),
    text && el("pre", text),
    more.cells && el("div.cells", more.cells.map((cell) => el("div",
      cell.link && el("a", { href: link(cell.link) }, cell.title),
      cell.failed && el("span.tag.flag", `failed: ${cell.failed}`),
      el(cell.link ? "pre" : "p.absent", cell.text)))),
    rows.length > 0 && sideBySide(sides, rows),
    notices.map((words) => notice(words)),
    more.passages?.map((number) => passage(number)));
}
