// Building elements. Strings become text nodes, so nothing from the module is ever read as markup.

const byId = (id) => document.getElementById(id);
const present = (children) => children.flat(Infinity).filter(Boolean);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== null) element.setAttribute(name, value);
  }
  for (const child of present(children)) element.append(child);
  return element;
}
const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS(byId("canvas").namespaceURI, tag), attributes, children);

function put(id, ...children) {
  byId(id).replaceChildren();
  fill(byId(id), {}, children);
}

const button = (text, click, attributes = {}) => html("button", { click, ...attributes }, text);
const classes = (flags) => Object.keys(flags).filter((name) => flags[name]).join(" ");
const figure = (number) => number.toLocaleString("en");
const count = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const unique = (items) => [...new Set(items)];
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const greatest = (numbers) => numbers.reduce((most, each) => Math.max(most, each), 0);

// Names tend to differ at their ends.
const shortened = (text, most = 34) =>
  (text.length > most ? `${text.slice(0, most - 13)}…${text.slice(-12)}` : text);
