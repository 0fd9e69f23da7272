
// The frame of the page: heading, tabs, search and keys.

const byId = (id) => document.getElementById(id);
const page = JSON.parse(byId("data").textContent);
const search = byId("search");
const BUILDERS = {
  timeline: (view) => timelineView(page.runs[view.run]),
  conversation: (view) => conversationView(page.runs[view.run]),
  table: tableView,
  findings: (view) => growingList(view.findings, finding, view.name.toLowerCase()),
};
const built = [];
let current;

function applySearch() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const found = current.filter(words);
  byId("found").textContent = words.length ? found : "";
}

function openView(at) {
  tabs.forEach((tab, other) => withAttributes(tab, { "aria-selected": other === at, tabindex: other === at ? 0 : -1 }));
  current = built[at] ??= BUILDERS[page.views[at].type](page.views[at]);
  byId("view").replaceChildren(current.element);
  byId("view").setAttribute("aria-label", page.views[at].name);
  applySearch();
}

function focusView() {
  (current.element.querySelector("[tabindex]") ?? current.element).focus({ preventScroll: true });
}

const tabs = page.views.map((view, at) => {
  const tab = withAttributes(el("button", "", view.name), { role: "tab", type: "button" });
  tab.onclick = () => openView(at);
  tab.onkeydown = ({ key }) => {
    const move = { ArrowRight: 1, ArrowLeft: tabs.length - 1 }[key];
    if (!move) return;
    openView((at + move) % tabs.length);
    tabs[(at + move) % tabs.length].focus();
  };
  return tab;
});

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "Escape") {
    search.value = "";
    applySearch();
    focusView();
  } else if (target === search) {
    if (key !== "Enter" && key !== "ArrowDown") return;
    focusView();
  } else if (key === "/") {
    search.focus();
    search.select();
  } else if (/^[1-9]$/.test(key) && key <= tabs.length) {
    openView(key - 1);
    focusView();
  } else if (target.closest(".detail, #lead") || !current.press?.(key)) {
    return;
  }
  event.preventDefault();
}

function switchTheme() {
  const style = document.documentElement.style;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
}

document.title = `${page.title} · Retape`;
byId("title").textContent = page.title;
if (page.verdict) {
  Object.assign(byId("verdict"), { textContent: page.verdict.text, className: `pill ${page.verdict.tone}`, hidden: false });
}
byId("stats").append(...definitions((page.stats ?? []).map(([figure, name]) => [name, figure])));
byId("facts").append(...definitions(page.facts ?? []));
byId("warnings").append(...(page.warnings ?? []).map((text) => el("li", "", text)));
if (page.lead?.title) byId("lead").append(withAttributes(finding(page.lead), { tabindex: 0 }));
byId("tabs").append(...tabs);
byId("theme").onclick = switchTheme;
search.oninput = applySearch;
document.onkeydown = onKey;
openView(0);
