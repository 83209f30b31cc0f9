// Models, as `carousel` ranked them.

function models() {
  if (!main.rankings.length) {
    const advice = [
      h("code", "agentgate carousel --models a,b"),
      " runs the cases on several models and ranks them.",
    ];
    return h("div.card.on-screen", nothing("No models were ranked", advice));
  }
  return main.rankings.map((ranking) => {
    const cells = (row) => {
      const [place, model, rate, score, latency, cost, broken] = row.cells;
      const standing = row.worse
        ? badge("quiet", "Worse than the best")
        : badge("good", place === "1" ? "Best" : "Not shown to be worse");
      return [
        place,
        [
          h("b.id", model),
          h(
            "p.verdicts",
            standing,
            row.cheapest && badge("info", "Cheapest not shown to be worse"),
            broken && badge("bad", broken),
          ),
        ],
        [meter(row.worse ? "quiet" : "info", ...row.rate), rate],
        score,
        latency,
        cost,
      ];
    };
    const headings = [
      "#|place",
      "Model",
      "Pass rate (95% interval)|tight",
      "Score|number",
      "Latency|number",
      "Cost a case|number",
    ];
    return card(
      "Model ranking",
      `${counted(ranking.cases, "case")} · ${when(ranking.started)}`,
      ranking.rows.length && table(headings, ranking.rows.map(cells)),
      h(
        "ul.notes.next",
        ranking.conclusions.map((line) => h("li", line)),
      ),
    );
  });
}
