// Everything reaches the page through these, as text and never as markup.

export const $ = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) if (value != null) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Changes only what differs, so that a selection, the focus or a click outlasts a refresh.
function patch(parent, wanted) {
  const present = [...parent.childNodes];
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) return;
    else if (old.hasChildNodes() && old.cloneNode().isEqualNode(node.cloneNode())) patch(old, [...node.childNodes]);
    else old.replaceWith(node);
  });
  present.slice(wanted.length).forEach((old) => old.remove());
}

export const show = (id, ...children) => patch($(id), [...html("div", {}, ...children).childNodes]);

export function alert(id, text) {
  show(id, text);
  $(id).hidden = !text;
}

export const quiet = (text) => html("p", { class: "quiet" }, text);
export const state = (name, text = name) => html("span", { class: `state ${name}` }, text);

export function table(names, items, cells = (row) => row, most = 100) {
  const cell = (value) => html("td", { title: value?.length > 40 ? value : null }, value);
  const rows = items.slice(0, most).map((item) => html("tr", {}, cells(item).map(cell)));
  const head = html("thead", {}, html("tr", {}, names.map((name) => html("th", {}, name))));
  const rest = items.length > most && quiet(`and ${number(items.length - most)} more`);
  return [html("table", {}, head, html("tbody", {}, rows)), rest];
}

export function number(value) {
  if (typeof value !== "number") return value ?? "";
  if (value && (Math.abs(value) < 1e-4 || Math.abs(value) >= 1e15)) return value.toExponential(3);
  return value.toLocaleString("en", Math.abs(value) < 1e5 ? { maximumSignificantDigits: 6 } : { maximumFractionDigits: 0 });
}

export const brief = (value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
export const percent = (share) => `${(100 * share).toFixed(share < 1 && share > 0.99 ? 1 : 0)}%`;
export const clock = (seconds) => new Date(1000 * seconds).toLocaleTimeString("en-GB");

export function duration(seconds) {
  const [size, unit] = [[86400, "days"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${number(Math.round(seconds / size))} ${unit}`;
}
