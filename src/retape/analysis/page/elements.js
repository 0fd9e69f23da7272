"use strict";

// Making elements. Text reaches the document only through `el`, as text nodes.

const byId = (id) => document.getElementById(id);
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// A browser would hide these, or let a bidirectional override reverse the text.
const HIDDEN = /\r(?!\n)|[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}\p{Cs}]/gu;

function escaped(character) {
  const code = character.codePointAt(0);
  const [letter, digits] = code < 0x100 ? ["x", 2] : code < 0x10000 ? ["u", 4] : ["U", 8];
  return `\\${letter}${code.toString(16).padStart(digits, "0")}`;
}

const visible = (text) => text.replace(HIDDEN, escaped);

// `name` is a tag with its classes, as in "span.tag.bad". A child is text, an element, a list of them, or attributes.
function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const child of children.flat(Infinity)) {
    if (!child) continue;
    if (child instanceof Node) element.append(child);
    else if (typeof child !== "object") element.append(visible(String(child)));
    else for (const [key, value] of Object.entries(child)) element.setAttribute(key, value);
  }
  return element;
}

function button(name, text, onclick) {
  return Object.assign(el(`button.${name}`, { type: "button" }, text), { onclick });
}

function copyButton(what, text) {
  const element = button("copy", "Copy", async () => {
    try {
      await navigator.clipboard.writeText(text);
      element.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(element.closest("section").lastChild);
      element.textContent = "Selected: press Ctrl+C";
    }
  });
  element.setAttribute("aria-label", `Copy ${what}`);
  element.onblur = () => (element.textContent = "Copy");
  return element;
}

const definitions = (pairs) => pairs.map(([name, text]) => el("div", el("dt", name), el("dd", text)));
const notice = (...children) => el("p.notice", children);

// A button that gives way to what `draw` makes. Printing presses them all.
function expander(text, draw) {
  const element = button("more", text, () => {
    const drawn = el("span.expanded", { tabindex: -1 }, draw());
    const hadFocus = document.activeElement === element;
    element.replaceWith(drawn);
    if (hadFocus) drawn.focus({ preventScroll: true });
  });
  return element;
}

// Its content is made when it first opens.
function folded(name, summary, draw, isOpen) {
  const element = el(`details.${name}`, el("summary", summary));
  element.unfold = () => {
    if (element.children.length === 1) element.append(el("div", draw()));
    element.open = true;
  };
  element.ontoggle = () => element.open && element.unfold();
  if (isOpen) element.unfold();
  return element;
}

// The words that are being searched for, in lower case.
let words = [];

const hasHit = (text) => words.length > 0 && ((lower) => words.some((word) => lower.includes(word)))(text.toLowerCase());

function markHits(root) {
  if (!words.length) return root;
  const pattern = new RegExp(`(${words.map((word) => word.replace(/[.*+?^${}()|[\]\\]/g, "\\$&")).join("|")})`, "i");
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  for (const node of nodes) {
    const pieces = node.data.split(pattern);
    if (pieces.length === 1 || node.parentElement.closest("button, .panes, .label, .peek, .commands")) continue;
    const marked = pieces.slice(0, 1000).map((piece, at) => (at % 2 ? el("mark", piece) : piece));
    node.replaceWith(...marked, pieces.slice(1000).join(""));
  }
  return root;
}
