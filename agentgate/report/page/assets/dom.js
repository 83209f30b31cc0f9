// Building elements. Text only ever becomes a text node: the page's policy forbids parsing any as HTML.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return put(element, children);
}

function put(element, ...children) {
  const nodes = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) if (child) nodes.append(child);
  element.replaceChildren(nodes);
  return element;
}

/** `h("td.number", {title}, children...)`. The attributes may be left out, and falsy children are. */
function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ").trim();
  return fill(element, rest[0]?.constructor === Object ? rest.shift() : {}, rest);
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function styled(element, properties) {
  Object.assign(element.style, properties);
  return element;
}

const ICONS = {
  pass: "M5 12.5l4.5 4.5L19 7.5",
  fail: "M7 7l10 10M17 7L7 17",
  error: "M12 6v8M12 18v.1",
  incomplete: "M6 12h.1M12 12h.1M18 12h.1",
  review: "M3 12s3.3-6 9-6 9 6 9 6-3.3 6-9 6-9-6-9-6zM12 12h.1",
  gate: "M4 5v14M20 5v14M8.5 12.5l2.5 2.5 4.5-6",
  swap: "M7 7h12l-3-3M17 17H5l3 3",
  theme: "M20 14.5A8 8 0 0 1 9.5 4 8 8 0 1 0 20 14.5z",
  search: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM20 20l-4-4",
  up: "M6 15l6-6 6 6",
  down: "M6 9l6 6 6-6",
};

function icon(name) {
  return svg(
    "svg",
    { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" },
    svg("path", { d: ICONS[name] }),
  );
}

function iconButton(name, label, click) {
  return h("button.square", { type: "button", "aria-label": label, title: label, click }, icon(name));
}

/** A phrase alternates our words with foreign text, which is shown as code. */
function phrase(parts) {
  return parts.map((part, at) => (at % 2 ? (part ? h("code", part) : h("em", "empty")) : part));
}

const whole = (number) => number.toLocaleString("en-US");
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const badge = (tone, text, title) => h(`span.badge.${tone}`, { title }, text);
const verdictBadge = (verdict) => badge(VERDICT_TONES[verdict], capitalised(verdict));
const VERDICT_TONES = { pass: "good", fail: "bad", error: "warn", incomplete: "warn", review: "warn" };

/** A heading may name its column's classes after a bar, as in "Cost|number". A falsy one hides its column. */
function table(headings, rows) {
  const columns = headings.map((heading) => heading && heading.split("|"));
  const cells = (tag, row) =>
    row.map(
      (cell, at) =>
        columns[at] && h(`${tag}.${columns[at][1] ?? ""}`, { scope: tag === "th" && "col" }, cell),
    );
  const head = h(
    "tr",
    cells(
      "th",
      columns.map((column) => column && column[0]),
    ),
  );
  return h(
    "div.scrolls",
    h(
      "table",
      h("thead", head),
      h(
        "tbody",
        rows.map((row) => h("tr", cells("td", row))),
      ),
    ),
  );
}

function card(title, about, ...content) {
  return h("section.card", h("header", h("h2", title), about && h("p", about)), content);
}

function nothing(title, ...advice) {
  return h("div.nothing", h("h2", title), h("p", advice));
}

/** A bar that is filled from `low` to `high`, each a share of its width. */
function meter(tone, low, high, mark) {
  const percent = (share) => `${100 * share}%`;
  return h(
    `span.meter.${tone}`,
    { "aria-hidden": "true" },
    styled(h("span.span"), { left: percent(low), width: percent(high - low) }),
    mark != null && styled(h("span.mark"), { left: percent(mark) }),
  );
}

const MOMENT = new Intl.DateTimeFormat("en-US", {
  dateStyle: "medium",
  timeStyle: "short",
  hourCycle: "h23",
});
const DAY = new Intl.DateTimeFormat("en-US", { month: "short", day: "numeric" });
const HOUR = new Intl.DateTimeFormat("en-US", { timeStyle: "short", hourCycle: "h23" });

function when(text, format = MOMENT) {
  return Number.isNaN(Date.parse(text)) ? text : format.format(new Date(text));
}
