// What spans the runs: the trend, the runs themselves, and the flakiest cases.

const short = (number) => number.toLocaleString("en-US", { maximumSignificantDigits: 3 });
const SCALES = [
  { name: "pass_rate", title: "Pass rate", height: 240, tick: (share) => `${short(100 * share)}%` },
  { name: "cost_usd", title: "Cost a trial", height: 190, from: 0, tick: (usd) => `$${short(usd)}` },
  {
    name: "latency_ms",
    title: "Latency",
    height: 190,
    from: 0,
    tick: (ms) => (ms < 1000 ? `${short(ms)} ms` : `${short(ms / 1000)} s`),
  },
];

const pointName = (point) => runName({ tags: [], role: point.isBaseline ? "Baseline" : "Run", ...point });

function trends(pair) {
  const points = main.trend;
  const chance = h(
    "footer.next",
    "Flaky cases move these points by chance. Compare two runs to see whether a dip is real.",
  );
  const plotted = (scale) => {
    const plot = chart(points, scale, main.runs[pair.run].id);
    return (
      plot &&
      (scale === SCALES[0]
        ? card(scale.title, chartLegend(points), plot, chance)
        : card(scale.title, "", plot))
    );
  };
  const plots =
    points.length > 1
      ? [plotted(SCALES[0]), h("div.halves", SCALES.slice(1).map(plotted))]
      : h(
          "div.card.on-screen",
          nothing("No trend yet", "Each whole run adds a point, and so does each new baseline."),
        );
  return [plots, card("Runs in this page", "The menus at the top compare them.", runsTable(pair))];
}

function chartLegend(points) {
  const key = (kind, text) => h(`span.key.${kind}`, text);
  return [
    points.some((point) => point.isBaseline) && key("baseline", "Baselines"),
    points.some((point) => !point.isBaseline) && key("change", "Other runs"),
    key("current", "This run"),
    points.some((point) => point.changed) && key("changed", "Cases or models changed"),
  ];
}

function runsTable(pair) {
  const rows = main.runs.map((run, at) => {
    const point = main.trend.find(({ id }) => id === run.id);
    const role = at === pair.run ? "this run" : at === pair.base ? "compared with" : "";
    const cells = [
      [
        link({ tab: "overview", run: at, base: null }, runName(run)),
        role && h("span.tag", role),
        h("p.input", run.id),
      ],
      when(run.started),
      run.role + (run.kind === "live" ? "" : ` (${run.kind})`),
      run.verdict ? verdictBadge(run.verdict) : "–",
      whole(run.cases),
      ...SCALES.map((scale) => point?.[scale.name]?.[1] ?? "–"),
    ];
    return { started: run.started, cells };
  });
  rows.sort((one, other) => other.started.localeCompare(one.started));
  const headings = [
    "Run",
    "Started|tight",
    "Kind",
    "Verdict",
    "Cases|number",
    ...SCALES.map(({ title }) => `${title}|number`),
  ];
  return table(
    headings,
    rows.map((row) => row.cells),
  );
}

function flakiest(pair) {
  const { rows, total } = main.flakiest;
  if (!rows.length) {
    return h(
      "div.card.on-screen",
      nothing(
        "No flaky case was seen",
        "No case both passed and failed within one of the runs in this page.",
      ),
    );
  }
  const listed = new Map(pair.rows.map((row) => [row.number, row]));
  const cells = (row) => {
    const [suite, id] = main.cases[row.case];
    const elsewhere = !listed.has(row.case) && { run: row.run, base: null };
    return [
      [link({ ...atCase(row.case), ...elsewhere }, h("span.id", id)), h("p.input", suite)],
      [h("span.fraction", `${row.passes}/${row.trials}`), dots(row.outcomes, 30)],
      [meter("flaky", ...row.rate), row.interval],
      runName(main.runs[row.run]),
      elsewhere ? "–" : standingBadge(listed.get(row.case).standing),
    ];
  };
  const about = `${counted(total, "case")} both passed and failed within one run or baseline.`;
  const headings = ["Case", "Passed|trials", "Pass rate (95% interval)|tight", "Measured in", "In this run"];
  return card(
    "Flakiest cases",
    about,
    table(headings, rows.map(cells)),
    total > rows.length && h("p.more", `and ${whole(total - rows.length)} more`),
  );
}
