// The list of cases. Only a page of rows is ever built, however many match.

const ROWS_A_PAGE = 100;
const OUTCOMES = { p: "passed", f: "failed", c: "crashed", o: "outage", i: "incomplete" };

function dots(trials, most = 12) {
  const shown = [...trials.slice(0, most)].map((letter) => h(`i.${OUTCOMES[letter]}`));
  return h("span.dots", { "aria-hidden": "true" }, shown, trials.length > most && "…");
}

class CaseList {
  matching = [];
  #pair;
  #filter;
  #limit = ROWS_A_PAGE;
  #chips = h("div.chips", { role: "group", "aria-label": "Result" });
  #results = h("div");
  #count = h("p.tally", { role: "status" });
  #search = h("input", {
    type: "search",
    id: "search",
    placeholder: "Search ids, inputs, replies, tools and reasons",
    "aria-label": "Search the cases",
    input: () => go({ q: this.#search.value }, { replace: true }),
  });

  constructor(pair) {
    this.#pair = pair;
    const tags = new Set(pair.rows.flatMap((row) => row.about.tags));
    this.menus = { suite: menu("suite", new Set(pair.rows.map((row) => row.suite))), tag: menu("tag", tags) };
    const field = h("label.search", icon("search"), this.#search, h("kbd", { "aria-hidden": "true" }, "/"));
    const tools = h("div.tools", field, Object.values(this.menus));
    this.element = h(
      "section.card.cases",
      h("h2.on-paper", "Cases"),
      tools,
      this.#chips,
      this.#results,
      this.#count,
    );
    const changes = ["new", "edited"].map((change) => [
      change,
      pair.rows.filter((row) => row.change === change).length,
    ]);
    const kinds = [["", pair.rows.length], ...standingsIn(pair.rows), ...(pair.base === null ? [] : changes)];
    put(
      this.#chips,
      kinds.map(([show, cases]) => (cases || !show) && chip(show, cases)),
    );
  }

  async filter({ q = "", show = "", suite = "", tag = "" }) {
    const filter = JSON.stringify([q, show, suite, tag]);
    if (filter === this.#filter) return;
    const terms = q.toLowerCase().split(/\s+/).filter(Boolean);
    if (terms.length) await (this.indexed ??= indexText(this.#pair));
    if (document.activeElement !== this.#search) this.#search.value = q;
    this.menus.suite.value = suite;
    this.menus.tag.value = tag;
    for (const button of this.#chips.children) button.setAttribute("aria-pressed", button.value === show);
    this.matching = this.#pair.rows.filter(
      (row) =>
        (!show || row.standing === show || (row.change === show && !STANDINGS[show])) &&
        (!suite || row.suite === suite) &&
        (!tag || row.about.tags.includes(tag)) &&
        terms.every((term) => row.text.includes(term)),
    );
    this.#filter = filter;
    this.#limit = ROWS_A_PAGE;
    this.#draw();
  }

  #draw() {
    const rows = this.matching.slice(0, this.#limit);
    const compared = this.#pair.base !== null;
    const withSuite = !this.menus.suite.hidden;
    const headings = [
      "Result|result",
      "Case|name",
      compared && "Baseline|trials",
      "This run|trials",
      "Cause|why",
    ];
    const left = this.matching.length - rows.length;
    const more = () => {
      this.#limit += 5 * ROWS_A_PAGE;
      this.#draw();
      this.#results.querySelectorAll("tbody a")[rows.length].focus();
    };
    put(
      this.#results,
      rows.length
        ? table(
            headings,
            rows.map((row) => caseCells(row, compared, withSuite)),
          )
        : nothing("No case matches", link(NO_FILTER, "Clear the filters")),
      left && h("p.more", h("button", { type: "button", click: more }, "Show more")),
    );
    const of = this.matching.length < this.#pair.rows.length ? ` of ${whole(this.#pair.rows.length)}` : "";
    put(
      this.#count,
      `${counted(this.matching.length, "case")}${of}${left ? `; the first ${whole(rows.length)} are listed` : ""}`,
    );
  }
}

function menu(name, values) {
  const options = [...values].sort().map((value) => h("option", { value }, value));
  const change = (event) => go({ [name]: event.target.value }, { replace: true });
  const useless = values.size < (name === "suite" ? 2 : 1);
  return h(
    "select",
    { "aria-label": capitalised(name), hidden: useless, change },
    h("option", { value: "" }, `Every ${name}`),
    options,
  );
}

function chip(show, cases) {
  const [label, tone, title] = STANDINGS[show] ?? [capitalised(show || "all"), "plain"];
  const click = () => go({ show }, { replace: true });
  return h(
    `button.chip.${tone}`,
    { type: "button", value: show, title, click },
    label,
    " ",
    h("span", whole(cases)),
  );
}

function caseCells(row, compared, withSuite) {
  const origin = compared && ["new", "edited"].includes(row.change) && h("span.tag", row.change);
  return [
    standingBadge(row.standing),
    [
      link(atCase(row.number), h("span.id", row.id)),
      origin,
      h("p.input", withSuite && h("span.suite", row.suite), h("bdi", row.about.input)),
    ],
    [h("span.fraction", row.before), dots(row.oldTrials)],
    [h("span.fraction", row.now), dots(row.trials)],
    h("p", phrase(row.cause)),
  ];
}

/** Gives each row all the text that a search looks at. This is the one thing that unpacks every trial. */
async function indexText(pair) {
  const shelves = await Promise.all(pair.rows.map((row) => blockOf(row.number)));
  pair.rows.forEach((row, at) => {
    const record = recordIn(shelves[at], row.number, pair.run);
    const said = (record?.trials ?? []).map((trial) => [
      trial.steps.map((step) => [step.name, step.text, step.result]),
      trial.marks.map(([item, , reason]) => [item, reason]),
      trial.contracts.filter(([, , held]) => held === false).map(([contract]) => contract),
      trial.error,
    ]);
    const text = [
      row.id,
      row.suite,
      row.about.tags,
      record?.input ?? row.about.input,
      row.cause.join(""),
      said,
    ];
    row.text = [...new Set(text.flat(Infinity))].join("\n").toLowerCase();
  });
}
