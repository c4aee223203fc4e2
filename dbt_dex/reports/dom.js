"use strict";
// Builds elements. Text becomes text nodes only: nothing in this page parses HTML, and its CSP forbids that.

const report = JSON.parse(document.getElementById("data").textContent);

const UNSEEN = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;
const ICONS = {
  pass: "M4 8.4l2.7 2.7L12 5.3",
  warn: "M8 4v4.8M8 11.7v.1",
  fail: "M5 5l6 6M11 5l-6 6",
  info: "M8 7.4V12M8 4.3v.1",
  plus: "M8 3.5v9M3.5 8h9",
  minus: "M3.5 8h9",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  theme: "M13.5 9.6A5.8 5.8 0 0 1 6.4 2.5a5.8 5.8 0 1 0 7.1 7.1z",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zM10.4 10.4l3.1 3.1",
};
const SEVERITY_TONES = { error: "fail", warning: "warn", info: "info" };

/** `spec` is a tag and its classes, as in "li.finding.fail". An object that comes first holds attributes. */
function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
      else if (name === "style") Object.assign(element.style, value);
      else if (value != null) element.setAttribute(name, value);
    }
  }
  return fill(element, children);
}

function fill(element, ...children) {
  const shown = children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");
  element.replaceChildren(...shown.map((c) => (c instanceof Node ? c : String(c).replace(UNSEEN, "\ufffd"))));
  return element;
}

function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  return fill(svg, path);
}

const badge = (tone, label = tone) => el(`span.badge.${tone}`, { role: "img", "aria-label": label }, icon(tone));
const iconButton = (name, title, onclick) => el("button.icon", { title, "aria-label": title, onclick }, icon(name));
const number = (value) => value.toLocaleString("en-US", { maximumFractionDigits: 4 });
const signed = (value) => (value > 0 ? "+" : value < 0 ? "−" : "") + number(Math.abs(value));
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const spaced = (word) => word.replaceAll("_", " ");

function percent(share) {
  const size = Math.abs(share) * 100;
  if (size && size < 0.1) return "<0.1%";
  return size > 99.9 && size < 100 ? ">99.9%" : `${number(+size.toFixed(1))}%`;
}

/** A message, with its `names` as code. */
const prose = (text) => text.split(/`([^`\n]+)`/).map((part, at) => (at % 2 ? el("code", part) : part));

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

/** Fills a list a page at a time, so that the page opens at once however much there is. */
function paged(list, items, render, first = 12, step = 200) {
  let shown = 0;
  const more = el("button.more", { onclick: () => add(step) });
  function add(count) {
    list.append(...items.slice(shown, shown + count).flatMap(render));
    shown += count;
    const left = items.length - shown;
    more.hidden = left <= 0;
    more.textContent = left > step ? `Show ${step} more of ${number(left)}` : `Show ${number(left)} more`;
  }
  add(first);
  return [list, more];
}
