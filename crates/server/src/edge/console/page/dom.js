// Building the page. Text from the daemon only ever becomes text nodes and attribute values.

// Characters that would reorder a line or hide in it.
const ACTIVE = /[\0-\x09\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/g;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false) node.setAttribute(name, value);
  }
  const spell = (c) => `\\u{${c.codePointAt(0).toString(16)}}`;
  const present = children.flat(Infinity).filter((child) => child != null && child !== false);
  for (const child of present) {
    node.append(child instanceof Node ? child : String(child).replace(ACTIVE, spell));
  }
  return node;
}

const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Leaves alone what has not changed, and what the operator is selecting.
function show(holder, ...children) {
  const next = fill(holder.cloneNode(false), {}, children);
  const selection = getSelection();
  const isSelecting = !selection.isCollapsed && holder.contains(selection.anchorNode);
  if (!isSelecting && !next.isEqualNode(holder)) holder.replaceChildren(...next.childNodes);
}

const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const rate = (number) => count(number < 10 ? Math.round(number * 10) / 10 : Math.round(number));

function age(seconds) {
  if (seconds == null) return "–";
  const pair = (unit, name, part, partName) =>
    `${Math.floor(seconds / unit)}${name} ${Math.floor((seconds % unit) / part)}${partName}`;
  if (seconds < 60) return `${Math.round(seconds)}s`;
  if (seconds < 3600) return pair(60, "m", 1, "s");
  return seconds < 86400 ? pair(3600, "h", 60, "m") : pair(86400, "d", 3600, "h");
}

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  const units = bytes / 1024 ** power;
  return `${units.toFixed(power && units < 100 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);
const remark = (...text) => h("p", { class: "faint" }, text);
const card = (title, ...parts) => h("section", { class: "card" }, h("div", { class: "bar" }, title), parts);
const tile = (label, value, isBad = false) =>
  h("div", { class: `card tile ${isBad ? "bad" : ""}` }, h("span", { class: "faint" }, label), h("b", {}, value));

const ROWS_SHOWN = 500;

// A column is a title and a function of the item. A title that starts with # is a number's.
function table(items, columns, ifEmpty) {
  if (!items.length) return remark(ifEmpty);
  const kind = (title) => (title.startsWith("#") ? "number" : "");
  const cell = (item, [title, value]) => {
    const shown = value(item);
    const text = typeof shown === "number" ? count(shown) : shown;
    return h("td", { class: `${kind(title)} ${text === "0" || text === "–" ? "zero" : ""}` }, text);
  };
  const titles = columns.map(([title]) => h("th", { class: kind(title), scope: "col" }, title.replace("#", "")));
  const rows = items.slice(0, ROWS_SHOWN).map((item) => h("tr", {}, columns.map((column) => cell(item, column))));
  return [
    h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, rows)),
    items.length > ROWS_SHOWN && remark(`The first ${ROWS_SHOWN} of ${count(items.length)}.`),
  ];
}
