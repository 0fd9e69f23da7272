
// A view shows items, one of which is chosen. It has:
//   items, noun, keyOf(item), wordsOf(item), isFault(item), first: what it lists
//   element, list(shown), show(at, pane), chosen(), focus(), expand(): how it draws them
// page.js does the choosing, searching and linking, the same for all.

const ROW_HEIGHT = 48;
const BATCH = 30;

// Draws a window of its items, which grows as its end comes into sight, so that any length opens at once.
function listView(draw, about) {
  const list = el("div.list"), before = el("div"), end = el("div.end");
  let shown = [], from = 0, to = 0, chosen;
  const observer = new IntersectionObserver((seen) => seen.at(-1).isIntersecting && cover(from, to + BATCH), { rootMargin: "600px" });
  const drawn = (start, stop) => shown.slice(start, stop).map((item) => {
    const element = markHits(draw(item));
    element.tabIndex = -1;
    return element;
  });

  function cover(start, stop) {
    [start, stop] = [Math.max(start, 0), Math.min(stop, shown.length)];
    for (const element of drawn(start, from).reverse()) list.prepend(element);
    for (const element of drawn(to, stop)) list.append(element);
    [from, to] = [Math.min(from, start), Math.max(to, stop)];
    const earlier = button("earlier", `Show earlier ${about.noun} (${from.toLocaleString("en")})`, () => {
      const top = list.firstChild;
      cover(from - BATCH, to);
      top.previousSibling.focus();
    });
    before.replaceChildren(from ? earlier : "");
    end.textContent = !shown.length ? `No ${about.noun} to show.` : to < shown.length ? `${shown.length - to} more below` : "";
    observer.unobserve(end);
    if (to < shown.length) observer.observe(end);
  }
  function restart(at) {
    list.replaceChildren();
    from = to = at;
    cover(at, at + BATCH);
  }
  return {
    ...about,
    element: el("div.column", before, list, end),
    list(items) {
      [shown, chosen] = [items, undefined];
      restart(0);
    },
    show(at) {
      if (at < from - BATCH || at >= to + BATCH) restart(Math.max(at - 2, 0));
      cover(at, at + 3);
      chosen?.removeAttribute("aria-current");
      chosen = list.children[at - from];
      chosen?.setAttribute("aria-current", true);
    },
    chosen: () => chosen,
    focus() {
      chosen?.focus({ preventScroll: true });
      chosen?.scrollIntoView({ block: chosen.offsetHeight > innerHeight / 2 ? "start" : "nearest" });
    },
    expand: () => cover(0, shown.length),
  };
}

function aboutSteps(run) {
  return { items: run.steps, noun: "steps", keyOf: (step) => step.key, wordsOf: stepWords, isFault };
}

function conversationView(run, name) {
  const timeline = name.replace("conversation", "timeline");
  const draw = (step) => el(`article.turn.${isFault(step) ? "flagged" : ""}`,
    stepHeading(step, run, stepPath(timeline, step)), news(step, run));
  return listView(draw, aboutSteps(run));
}

function cardsView(cards, noun) {
  const items = cards.map((each, at) => ({ ...(sheet.findings?.[each.finding] ?? each), key: String(at + 1) }));
  const isFault = (item) => item.notable ?? item.tone === "bad";
  return listView(card, { items, noun, keyOf: (item) => item.key, wordsOf: cardWords, isFault });
}

function waterfallRow(step, run) {
  const bar = step.seq && el(`span.bar.${step.failed ? "failed" : ""}`, { "data-kind": step.kind });
  if (bar) {
    bar.style.left = `${(100 * (step.start - run.start)) / (run.span || 1)}%`;
    bar.style.width = `${(100 * (step.end - step.start)) / (run.span || 1)}%`;
  }
  return el(`div.row.${isFault(step) ? "flagged" : step.tags.includes("optional") ? "minor" : ""}`, { title: visible(`${step.operation}\n${step.decision}`) },
    el("span.seq", step.seq ? step.key : "+"),
    el("span.what", kindOf(step), el("span.operation", step.short)),
    el("span.time", step.time),
    el("span.decision", tags(step, run), step.decision),
    el("span.track", bar));
}

// Only the rows in sight exist.
function timelineView(run, name) {
  const rows = el("div.rows");
  const list = el("div.waterfall", { tabindex: 0, role: "listbox", "aria-label": "Steps" }, rows);
  const detail = el("section.detail", { tabindex: 0, "aria-label": "The chosen step" });
  const element = el("div.timeline", list, detail);
  let shown = [], chosen = 0, isExpanded = false;

  function draw() {
    const first = isExpanded ? 0 : Math.max(Math.floor(list.scrollTop / ROW_HEIGHT) - 8, 0);
    const count = isExpanded ? shown.length : Math.ceil(innerHeight / ROW_HEIGHT) + 16;
    rows.replaceChildren();
    shown.slice(first, first + count).forEach((step, offset) => {
      const at = first + offset, row = waterfallRow(step, run);
      const attributes = { id: `step-${step.key}`, role: "option", "aria-selected": at === chosen, "aria-posinset": at + 1, "aria-setsize": shown.length };
      for (const [key, value] of Object.entries(attributes)) row.setAttribute(key, value);
      row.style.top = `${at * ROW_HEIGHT}px`;
      row.onclick = () => choose(at);
      rows.append(row);
    });
  }
  list.onscroll = draw;
  addEventListener("resize", draw);
  addEventListener("afterprint", () => (isExpanded = false));
  return {
    ...aboutSteps(run),
    first: run.first,
    panesOf,
    element,
    list(items) {
      shown = items;
      rows.style.height = `${shown.length * ROW_HEIGHT}px`;
    },
    show(at, pane) {
      const step = shown[(chosen = at)], top = at * ROW_HEIGHT;
      detail.replaceChildren(markHits(el("div", step ? stepDetail(step, run, name, pane) : el("p.end", "No steps to show."))));
      list.scrollTop = Math.min(Math.max(list.scrollTop, top + ROW_HEIGHT - list.clientHeight), top);
      list.setAttribute("aria-activedescendant", step ? `step-${step.key}` : "");
      draw();
    },
    chosen: () => detail,
    focus() {
      list.focus({ preventScroll: true });
      const row = rows.querySelector('[aria-selected="true"]');
      const { top, left } = detail.getBoundingClientRect(), isBelowList = left <= list.getBoundingClientRect().left;
      if (top < 50 || isBelowList || row?.getBoundingClientRect().bottom > innerHeight) element.scrollIntoView({ block: "start" });
    },
    expand() {
      isExpanded = true;
      draw();
    },
  };
}
