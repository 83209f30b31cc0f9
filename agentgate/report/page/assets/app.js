// The frame of the page, and drawing whatever the address asks for.

const TABS = { overview: "Overview", cases: "Cases", trends: "Trends", flaky: "Flakiest", models: "Models" };
const panels = Object.fromEntries(
  Object.keys(TABS).map((tab) => [tab, h("div.panel", { id: `panel-${tab}` })]),
);
const tabs = Object.fromEntries(
  Object.keys(TABS).map((tab) => [tab, link({ tab }, TABS[tab], h("span.count"))]),
);
const remark = h("p.remark", { role: "status" });
const runMenu = h("select", { id: "run", change: () => pick(null) });
const baseMenu = h("select", { id: "base", change: () => pick(baseMenu.value) });
const swap = iconButton("swap", "Swap the two runs", () =>
  go({ run: shown.pair.base, base: shown.pair.run }),
);
const drawerTitle = h("h2", { id: "case-title" });
const drawerBody = h("div.detail", { tabindex: -1, autofocus: true });
const closeCase = () => go({ case: null, in: null });
const drawer = h(
  "dialog",
  {
    "aria-labelledby": "case-title",
    close: () => !drawer.open && shown.row && closeCase(),
    mousedown: (event) => event.target === drawer && closeCase(),
  },
  h(
    "header",
    drawerTitle,
    iconButton("up", "Previous case (k)", () => stepCase(-1)),
    iconButton("down", "Next case (j)", () => stepCase(1)),
    iconButton("fail", "Close (Esc)", closeCase),
  ),
  drawerBody,
);
const shown = { name: "", pair: null, list: null, row: null };

function frame() {
  const field = (label, menu) => h("label.picker", h("span", label), menu);
  return [
    h(
      "header.top",
      h(
        "div.bar",
        h(
          "p.brand",
          h("span.logo", icon("gate")),
          h("b", "agentgate"),
          main.name && h("span.project", main.name),
        ),
        h("div.pickers", field("Run", runMenu), swap, field("Baseline", baseMenu)),
        iconButton("theme", "Switch between light and dark", switchTheme),
      ),
      h("nav.bar", { "aria-label": "Views" }, Object.values(tabs)),
    ),
    h("main", remark, Object.values(panels)),
    drawer,
  ];
}

/** The address may stay as it is, and the menus must still go back to the pair that is shown. */
function pick(base) {
  go({ run: runMenu.value, base });
  redraw();
}

function switchTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
}

function showPair(pair) {
  const own = main.runs[pair.run].judgedAgainst;
  const option = (run, at) => h("option", { value: at }, runLabel(run));
  put(runMenu, main.runs.map(option));
  const isOffered = (at) => at === pair.base || wasCompared(pair.run, at) || wasCompared(at, pair.run);
  const bases = main.runs.map((run, at) => isOffered(at) && option(run, at));
  put(baseMenu, own === "none" && h("option", { value: "none" }, "None"), bases);
  swap.disabled = !wasCompared(pair.base, pair.run);
  put(remark, pair.view && phrase(pair.remark));
  shown.pair = pair;
  shown.list = new CaseList(pair);
  shown.row = null;
  put(panels.overview, overview(pair));
  put(panels.cases, shown.list.element);
  put(panels.trends, trends(pair));
  put(panels.flaky, flakiest(pair));
  put(tabs.cases.lastChild, whole(pair.rows.length));
}

async function showCase(row) {
  if (row && row === shown.row) return;
  if (row) {
    put(drawerBody, await caseDetail(row, shown.pair)).scrollTop = 0;
    put(drawerTitle, standingBadge(row.standing), h("span.id", row.id));
    if (!drawer.open) drawer.showModal();
  }
  shown.row = row;
  if (!row) drawer.close();
}

function stepCase(by) {
  const rows = panels.cases.hidden ? shown.pair.rows : shown.list.matching;
  const next = rows[rows.indexOf(shown.row) + by];
  if (next) go(atCase(next.number), { replace: true });
}

async function show() {
  const choices = chosen();
  const named = pairNamed(choices);
  if (shown.name !== `${named.run}-${named.base}`) {
    showPair(await loadPair(named));
    shown.name = `${named.run}-${named.base}`;
  }
  runMenu.value = named.run;
  baseMenu.value = named.base;
  await shown.list.filter(choices);
  const current = Object.hasOwn(TABS, choices.tab) ? choices.tab : main.firstView;
  for (const tab of Object.keys(TABS)) {
    panels[tab].hidden = tab !== current;
    tabs[tab].setAttribute("aria-current", tab === current && "page");
  }
  const asked = (row) => row.id === choices.case && row.suite === (choices.in ?? row.suite);
  await showCase(choices.case ? shown.pair.rows.find(asked) : undefined);
}

/** One drawing at a time, so that a slow one cannot finish after, and undo, a later one. */
let drawing = Promise.resolve();
function redraw() {
  return (drawing = drawing.then(show, show));
}

async function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select, input[type=search]"))
    return;
  const by = { j: 1, k: -1 }[event.key];
  const tab = Object.keys(TABS)[event.key - 1];
  if (drawer.open) {
    if (by) stepCase(by);
  } else if (by) {
    const links = [...document.querySelectorAll(".panel:not([hidden]) tbody a")];
    links[Math.max(0, links.indexOf(document.activeElement) + by)]?.focus();
  } else if (tab) {
    go({ tab });
  } else if (event.key === "/") {
    event.preventDefault();
    go({ tab: "cases" });
    await redraw();
    document.getElementById("search").focus();
  }
}

put(panels.models, models());
document.body.prepend(...frame());
addEventListener("hashchange", redraw);
addEventListener("keydown", onKey);
await redraw();
document.getElementById("plain").remove();
