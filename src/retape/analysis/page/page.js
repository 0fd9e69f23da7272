
// The frame of the page: heading, tabs, links, search and keys.
// An address is #[case/NAME/]VIEW[/ITEM[/PANE]], as in #timeline/4/context.

const search = byId("search");
const BUILDERS = {
  timeline: (view) => timelineView(sheet.runs[view.run], nameOf(view)),
  conversation: (view) => conversationView(sheet.runs[view.run], nameOf(view)),
  cards: (view) => cardsView(view.cards, view.name.toLowerCase()),
};
const haystacks = new WeakMap();
let sheet, prefix, view, current, shown, chosenAt, pane;

const nameOf = ({ name }) => name.toLowerCase().replace(" ", "-");
const link = (path) => `#${prefix}${path}`;
const encoded = (name) => encodeURIComponent(name.toWellFormed());
const caseLink = (name) => `#case/${encoded(name)}/`;
const cases = new Map(Object.entries(page.sheet.cases ?? {}).map(([name, each]) => [encoded(name), each]));

function drawHeading() {
  const { title, verdict, stats = [], facts = [], warnings = [], leads = [] } = sheet;
  document.title = `${visible(title)} · Retape`;
  byId("header").replaceChildren(el("div",
    el("div.heading",
      el("span.brand", "retape"), prefix && el("a", { href: "#cases" }, "← All cases"), el("h1", title),
      verdict?.length && el(`span.pill.${verdict[1]}`, { id: "verdict" }, verdict[0]),
      el("dl", { id: "stats" }, definitions(stats))),
    el("dl.facts", { id: "facts" }, definitions(facts)),
    warnings.length > 0 && el("ul", { id: "warnings" }, warnings.map((text) => el("li", text))),
    leads.map(({ kicker, text, link: path, quote }) =>
      el("div.lead", el("strong", kicker), el("a", { href: link(path) }, text), quote && el("pre", quote)))));
  byId("tabs").replaceChildren(...sheet.views.map((each, at) => {
    const tab = el("a", { role: "tab", href: link(nameOf(each)) }, each.name);
    tab.onkeydown = (event) => {
      const move = { ArrowRight: 1, ArrowLeft: sheet.views.length - 1 }[event.key];
      if (!move || event.altKey) return;
      event.stopPropagation();
      const next = (at + move) % sheet.views.length;
      go(link(nameOf(sheet.views[next])));
      byId("tabs").children[next].focus();
    };
    return tab;
  }));
}

function applySearch() {
  words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  shown = !words.length ? current.items : current.items.filter((item) => {
    if (!haystacks.has(item)) haystacks.set(item, visible(current.wordsOf(item).flat(Infinity).join("\n")).toLowerCase());
    return words.every((word) => haystacks.get(item).includes(word));
  });
  byId("found").textContent = words.length ? `${shown.length} of ${current.items.length} ${current.noun}` : "";
  current.list(shown);
}

const placeOf = (key) => shown.findIndex((item) => current.keyOf(item) === key);

function show(at) {
  chosenAt = Math.max(Math.min(at, shown.length - 1), 0);
  const item = shown[chosenAt];
  if (item) view.key = current.keyOf(item);
  const shownPane = item && current.panesOf?.(item).includes(pane) ? pane : "step";
  current.show(chosenAt, shownPane);
  return link([nameOf(view), item && view.key, shownPane !== "step" && shownPane].filter(Boolean).join("/"));
}

function choose(at) {
  const address = show(at);
  current.focus();
  try {
    history.replaceState(null, "", address);
  } catch {
    // A browser refuses this while a key is held down, and in a sandboxed frame.
  }
}

function openAddress(address) {
  const parts = address.slice(1).split("/");
  const name = parts[0] === "case" ? parts.splice(0, 2)[1] : undefined;
  const wanted = cases.get(name) ?? page.sheet;
  if (wanted !== sheet) {
    [sheet, prefix, search.value] = [wanted, cases.has(name) ? `case/${name}/` : "", ""];
    drawHeading();
    scrollTo(0, 0);
  }
  view = sheet.views.find((each) => nameOf(each) === parts[0]) ?? sheet.views[0];
  current = view.built ??= BUILDERS[view.type](view);
  sheet.views.forEach((each, at) => {
    byId("tabs").children[at].setAttribute("aria-selected", each === view);
    byId("tabs").children[at].tabIndex = each === view ? 0 : -1;
  });
  byId("view").replaceChildren(current.element);
  byId("view").setAttribute("aria-label", view.name);
  applySearch();
  if (parts[1] && placeOf(parts[1]) < 0) {
    search.value = "";
    applySearch();
  }
  pane = parts[2];
  show(placeOf(parts[1] ?? view.key ?? current.first));
  // With no address, the heading stays in sight.
  if (parts[1] || (parts[0] && chosenAt)) current.focus();
}

function go(address) {
  if (address !== location.hash) {
    try {
      history.pushState(null, "", address);
    } catch {
      // As in `choose`.
    }
  }
  openAddress(address);
}

// The next hit in the chosen item, or else the first in the next item.
function nextHit(isFirst) {
  const marks = () => [...(current.chosen()?.querySelectorAll("mark") ?? [])];
  let at = isFirst ? 0 : marks().findIndex((mark) => mark.classList.contains("current")) + 1;
  if (isFirst || at >= marks().length) {
    pane = undefined;
    choose(isFirst ? chosenAt : (chosenAt + 1) % shown.length || 0);
    at = 0;
  }
  for (const mark of document.querySelectorAll("mark.current")) mark.classList.remove("current");
  marks()[at]?.classList.add("current");
  marks()[at]?.scrollIntoView({ block: "center" });
}

function movePane(by) {
  const panes = shown[chosenAt] && current.panesOf?.(shown[chosenAt]);
  if (!panes) return;
  pane = panes.at((Math.max(panes.indexOf(pane), 0) + by) % panes.length);
  choose(chosenAt);
}

function moveToFault(find) {
  const at = find((item) => current.isFault(item));
  choose(at < 0 ? chosenAt : at);
}

const KEYS = {
  j: () => choose(chosenAt + 1),
  k: () => choose(chosenAt - 1),
  n: () => moveToFault((isWanted) => shown.findIndex((item, at) => at > chosenAt && isWanted(item))),
  p: () => moveToFault((isWanted) => shown.findLastIndex((item, at) => at < chosenAt && isWanted(item))),
  h: () => movePane(-1),
  l: () => movePane(1),
  o: () => current.chosen()?.querySelector("a")?.click(),
  u: () => prefix && go("#cases"),
  Home: () => choose(0),
  End: () => choose(Infinity),
  "/": () => (search.focus(), search.select()),
};
// Elsewhere these scroll, as on any page.
const WATERFALL_KEYS = {
  ArrowDown: KEYS.j,
  ArrowUp: KEYS.k,
  ArrowLeft: KEYS.h,
  ArrowRight: KEYS.l,
  PageDown: () => choose(chosenAt + 10),
  PageUp: () => choose(chosenAt - 10),
};

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const isOnRows = current.panesOf && target.matches("body, .waterfall");
  if (key === "Escape") {
    search.value = "";
    applySearch();
    choose(placeOf(view.key));
  } else if (key === "Enter" && !target.closest("a, button, summary")) {
    if (words.length || target === search) nextHit(target === search);
    else if (isOnRows) current.chosen().focus();
    else KEYS.o();
  } else if (target === search) {
    return;
  } else if (/^[1-9]$/.test(key) && key <= sheet.views.length) {
    go(link(nameOf(sheet.views[key - 1])));
    current.focus();
  } else {
    const act = KEYS[key] ?? (isOnRows && WATERFALL_KEYS[key]);
    if (!act) return;
    act();
  }
  event.preventDefault();
}

function onClick(event) {
  const anchor = event.target.closest("a");
  if (!anchor || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(anchor.getAttribute("href"));
  if (!anchor.isConnected || anchor.closest(".lead")) current.focus();
}

function expandAll() {
  current.expand();
  for (let closed; (closed = [...document.querySelectorAll("details:not([open]), button.more")]).length; ) {
    for (const element of closed) (element.unfold ?? element.onclick)();
  }
}

function switchTheme() {
  const style = document.documentElement.style;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
}

Promise.all([contents.passages, contents.trees].map(unpacked)).then(([passages, trees]) => {
  Object.assign(contents, { passages, trees: Object.fromEntries(trees) });
  byId("theme").onclick = switchTheme;
  search.oninput = () => {
    applySearch();
    show(words.length ? 0 : placeOf(view.key));
  };
  document.onkeydown = onKey;
  document.onclick = onClick;
  addEventListener("hashchange", () => openAddress(location.hash));
  addEventListener("beforeprint", expandAll);
  openAddress(location.hash);
});
