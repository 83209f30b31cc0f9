// The verdict and its causes: what the pull request's comment says, with room to say more.

function overview(pair) {
  const { view } = pair;
  if (!view) return nothing("Nothing to compare", phrase(pair.remark));
  const more = view.more_sections && h("p.more", `… and ${counted(view.more_sections, "more reason")}`);
  return [
    hero(pair),
    view.sections.map((section) => reasonCard(section, pair)),
    more,
    view.notes.length &&
      card(
        "Notes",
        "",
        h(
          "ul.notes",
          view.notes.map((note) => h("li", phrase(note))),
        ),
      ),
    h("div.halves", suitesCard(pair), contractsCard(pair)),
    view.measures.length &&
      card(
        "Mean for one trial",
        pair.base !== null && "Changes come with their 95% interval.",
        h("div.tiles", view.measures.map(tile)),
      ),
  ];
}

function hero(pair) {
  const { view } = pair;
  const word = capitalised(view.verdict) + (view.report_only ? " (report only)" : "");
  const standings = standingsIn(pair.rows);
  const slice = ([standing, cases]) => styled(h(`span.${STANDINGS[standing][1]}`), { flexGrow: cases });
  const legend = ([standing, cases]) =>
    h(
      `li.${STANDINGS[standing][1]}`,
      link({ ...NO_FILTER, tab: "cases", show: standing }, h("b", whole(cases)), " ", STANDINGS[standing][0]),
    );
  return h(
    `section.card.hero.${VERDICT_TONES[view.verdict]}`,
    h(
      "div.verdict",
      h("span.seal", icon(view.verdict)),
      h(
        "div",
        h("p.word", word),
        h("h1", phrase(view.headline)),
        h("p.facts", phrase(view.facts)),
        view.assurance.length && h("p.assurance", phrase(view.assurance)),
        view.reuse.length && h("p.assurance", phrase(view.reuse)),
      ),
    ),
    h(
      "div.spread",
      h("div.slices", { "aria-hidden": "true" }, standings.map(slice)),
      h("ul.legend", standings.map(legend)),
    ),
    view.next_step.length && h("footer.next", phrase(view.next_step)),
  );
}

function reasonCard(section, pair) {
  const title =
    pair.view.sections.length > 1 ? [verdictBadge(section.verdict), phrase(section.headline)] : "Why";
  const details =
    section.details.length &&
    h(
      "ul.notes",
      section.details.map((detail) => h("li", phrase(detail))),
    );
  const body = [
    details,
    section.groups.map((group) => causeGroup(group, pair)),
    section.log && h("div.padded", textBlock(section.log)),
    section.advice.length && h("footer.next", phrase(section.advice)),
  ];
  return body.flat().some(Boolean) && card(title, "", body);
}

function causeGroup(group, pair) {
  const { rows, more, columns } = group.table;
  const detailed = rows.some((row) => row.detail.length);
  const headings = [
    "Case",
    columns[0] && `${columns[0]}|number`,
    `${columns[1]}|number`,
    detailed && "Cause",
  ];
  const cells = (row) => [caseLink(row.case[1], pair), row.before, row.now, phrase(row.detail)];
  const exhibit = ({ title, case: id, block }) =>
    h("figure", h("figcaption", `${title} in `, phrase(id)), textBlock(block));
  return h(
    "article.cause",
    h("h3", h("span", phrase(group.cause)), h("span.count", counted(group.cases, "case"))),
    h(
      `div.evidence.${detailed ? "stacked" : ""}`,
      h(
        "div",
        table(headings, rows.map(cells)),
        more && h("p.more", link({ ...NO_FILTER, tab: "cases" }, `and ${whole(more)} more`)),
      ),
      group.exhibits.length && h("div.exhibits", group.exhibits.map(exhibit)),
    ),
  );
}

/** A cause names a case by its id alone. Where two suites share one, the reader chooses. */
function caseLink(id, pair) {
  const found = pair.rows.filter((row) => row.id === id);
  return link(
    found.length === 1 ? atCase(found[0].number) : { ...NO_FILTER, tab: "cases", q: id },
    h("span.id", id),
  );
}

function textBlock({ text, language }) {
  const kinds = language === "diff" ? { "+": "added", "-": "taken", "@": "where" } : {};
  return h(
    "pre.block",
    text.split("\n").map((line) => h(`span.${kinds[line[0]] ?? ""}`, line, "\n")),
  );
}

function tile(figure) {
  return h(
    "div.tile",
    h("h3", phrase(figure.name)),
    h("p.value", figure.now),
    figure.before !== "–" && h("p.change", `Baseline ${figure.before}`),
    figure.change !== "–" && h("p.change", figure.change),
  );
}

function suitesCard({ view, base }) {
  const compared = base !== null;
  const headings = [
    "Suite",
    compared && "Baseline|number",
    "This run|number",
    compared && "Change (95% interval)|number",
  ];
  const rows = view.suites.map((suite) => [
    phrase(suite.name),
    suite.before,
    h("b", suite.now),
    suite.change,
  ]);
  return rows.length && card("Suites", "", table(headings, rows));
}

function contractsCard({ contracts }) {
  const result = ({ broken, unobserved, cases, verdict }) => {
    if (broken)
      return badge(verdict === "pass" ? "quiet" : VERDICT_TONES[verdict], `Broken in ${whole(broken)}`);
    if (unobserved) return badge("warn", `Not observed in ${whole(unobserved)}`);
    return cases ? badge("good", "Held") : badge("quiet", "Not evaluated");
  };
  const rows = contracts.map((it) => [
    h("code", it.name),
    it.mode.replace("_", " "),
    whole(it.cases),
    result(it),
  ]);
  return rows.length && card("Contracts", "", table(["Contract", "Mode", "Cases|number", "Result"], rows));
}
