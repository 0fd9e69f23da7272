
// Reads what contents.py has stored.

const page = JSON.parse(byId("data").textContent);
const contents = page.contents;

async function unpacked(value) {
  if (typeof value !== "string") return value;
  const text = atob(value);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const reader = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(reader).json();
}

function sequence(stored, number) {
  const chain = [];
  for (let at = number; at !== null; at = stored[at][0]) chain.push(stored[at][1]);
  return chain.reduceRight((base, parts) => {
    const numbers = [];
    for (const part of parts) {
      if (!Array.isArray(part)) numbers.push(part);
      else for (let at = part[0]; at < part[1]; at++) numbers.push(base[at]);
    }
    return numbers;
  }, []);
}

// [same, old, new] for each place in which a text was changed.
function stretches(old, edits) {
  let at = 0;
  return edits.map(([kept, dropped, added]) => [old.slice(at, (at += kept)), old.slice(at, (at += dropped)), added]);
}

function textOf(number) {
  const chain = [];
  for (let link = contents.passages[number]; link.text === undefined; link = contents.passages[link.from]) chain.push(link);
  for (const link of chain.reverse()) {
    link.text = stretches(contents.passages[link.from].text, link.edits).map(([same, , added]) => same + added).join("");
  }
  return contents.passages[number].text;
}

// A piece is text, or an earlier piece with its middle replaced.
function pieceOf(pieces, number) {
  const chain = [];
  for (let at = number; typeof pieces[at] !== "string"; at = pieces[at][0]) chain.push(at);
  for (const at of chain.reverse()) {
    const [base, head, middle, tail] = pieces[at], old = pieces[base];
    pieces[at] = old.slice(0, head) + middle + old.slice(old.length - tail);
  }
  return pieces[number];
}

let rawStore;

async function rawMessage(number) {
  const [messages, pieces] = await (rawStore ??= Promise.all([contents.raw.messages, contents.raw.pieces].map(unpacked)));
  const message = messages[number];
  const joined = ([seam, list]) => sequence(contents.raw.sequences, list).map((piece) => pieceOf(pieces, piece)).join(seam);
  return message.parts ? { ...message, body: message.parts.map(joined).join("") } : message;
}
