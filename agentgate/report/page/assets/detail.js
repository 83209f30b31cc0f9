// One case: any trial of the baseline beside any trial of the run.

const ROLES = {
  retry: "a retry for a contract",
  beside: "beside the base commit",
  base: "on the base commit",
  deepen: "on the base commit",
  control: "on the base commit",
};
const STEP_TITLES = {
  call: "Tool call",
  mocked: "Tool call, mocked",
  unrun: "Asked for, not run",
  output: "Output",
  json: "Output, as JSON",
  user: "Simulated user",
  ending: "End of the conversation",
};
const isOutput = (step) => step.kind === "output" || step.kind === "json";
const isCall = (step) => ["call", "mocked", "unrun"].includes(step.kind);
const OUTCOME_TONES = { passed: "good", failed: "bad", crashed: "bad", outage: "warn", incomplete: "warn" };

async function caseDetail(row, pair) {
  const shelf = await blockOf(row.number);
  const sides = [
    { title: "Baseline", run: pair.base, passes: row.before },
    { title: "This run", run: pair.run, passes: row.now },
  ]
    .filter((side) => side.run !== null)
    .map((side) => ({ ...side, record: recordIn(shelf, row.number, side.run) }));
  for (const side of sides) {
    const trials = side.record?.trials ?? [];
    const told = trials.filter((trial) => trial.steps.length || trial.error);
    const usual =
      side.run === pair.run ? trials[row.shown] : told.findLast((trial) => trial.outcome === "passed");
    side.trial = usual ?? told.at(-1) ?? trials[0];
  }
  const { input, turns, place, known } = sides.findLast((side) => side.record).record;
  const edited = sides.some((side) => side.record && side.record.input !== input);
  const body = h("div");
  const draw = () => put(body, trialsSideBySide(sides));
  draw();
  return [
    h(
      "p.facts",
      h("span", row.suite),
      h("span", place),
      row.about.tags.map((tag) => h("span.tag", tag)),
    ),
    row.cause.length && h(`p.finding.${STANDINGS[row.standing][1]}`, phrase(row.cause)),
    known && h("p.finding.quiet", "Marked as a known failure: ", h("code", known)),
    row.change === "edited" &&
      h(
        "p.finding.quiet",
        "The case, or the kind of run, has changed, so the gate did not compare these trials.",
      ),
    (edited || !turns) &&
      part(
        "Input",
        edited
          ? markedWords(...sides.map((side) => side.record.input)).map((text) => h("pre.said", text))
          : [h("pre.said", input)],
      ),
    h(
      "div.sides.pickers",
      sides.map((side) => trialPicker(side, draw)),
    ),
    body,
    h("details.every", h("summary", "Every trial"), everyTrial(sides)),
  ];
}

function part(title, cells) {
  return (
    cells.some(Boolean) &&
    h(
      "section.part",
      h("h3", title),
      h(
        "div.sides",
        cells.map((cell) => h("div", cell)),
      ),
    )
  );
}

/** In a narrow window the sides are stacked, and each must say whose it is. */
function sidePart(title, sides, content) {
  const cells = sides.map((side) => side.trial && content(side.trial, side));
  return part(
    title,
    cells.map((cell, at) => cell && [sides.length > 1 && h("p.whose", sides[at].title), cell]),
  );
}

function trialPicker(side, draw) {
  const choice = (trial) => {
    const label = `Trial ${trial.at + 1}: ${trial.outcome}${ROLES[trial.role] ? `, ${ROLES[trial.role]}` : ""}`;
    const change = () => ((side.trial = trial), draw());
    const radio = h("input", {
      type: "radio",
      name: side.title,
      checked: trial === side.trial,
      "aria-label": label,
      change,
    });
    return h(
      `label.trial.${OUTCOME_TONES[trial.outcome]}.${ROLES[trial.role] ? "unscored" : ""}`,
      { title: label },
      radio,
      h("span", `${trial.at + 1}`),
    );
  };
  const trials = side.record?.trials ?? [];
  return h(
    "div",
    h("h3", side.title, side.passes !== "–" && h("span.count", `${side.passes} passed`)),
    h("p.run", runLabel(main.runs[side.run])),
    trials.length
      ? h(
          "div.choices",
          { role: "radiogroup", "aria-label": `Trials of ${side.title.toLowerCase()}` },
          trials.map(choice),
        )
      : h("p.absent", side.record ? "It has no trial of this case." : "It does not have this case."),
  );
}

function trialsSideBySide(sides) {
  return [
    sidePart("Outcome", sides, outcomeOf),
    stepsPart(sides),
    sidePart("Judges and scores", sides, marksOf),
    sidePart("Contracts", sides, contractsOf),
    sidePart("State that it left", sides, (trial) => trial.endState && h("pre.said", trial.endState)),
    sidePart("What it printed", sides, (trial) => trial.stderr && h("pre.said", trial.stderr)),
  ];
}

const outcomeBadge = (trial) => badge(OUTCOME_TONES[trial.outcome], capitalised(trial.outcome));
const wasScored = (trial) => trial.outcome === "passed" || trial.outcome === "failed";

function outcomeOf(trial) {
  const facts = [
    ROLES[trial.role],
    wasScored(trial) && `score ${trial.score.toFixed(2)}`,
    trial.latency,
    trial.cost,
    trial.tokens && counted(trial.tokens, "token"),
    ...trial.models,
  ];
  const failure = ([message, remark]) => h("li", phrase(message), remark && [" (", h("code", remark), ")"]);
  const problems = [...trial.failures.map(failure), trial.error && h("li", h("code", trial.error))].filter(
    Boolean,
  );
  return [
    h("p.outcome", outcomeBadge(trial), facts.filter(Boolean).join(" · ")),
    problems.length && h("ul.problems", problems),
    wasScored(trial) &&
      !trial.steps.length &&
      h("p.absent", "A baseline keeps only the newest reply of each outcome."),
  ];
}

function stepsPart(sides) {
  const steps = sides.map((side) => side.trial?.steps ?? []);
  const compared = steps.length > 1 && steps.every((some) => some.length);
  const rows = compared ? alignSteps(...steps) : steps.length > 1 ? steps[0].map((old) => ({ old })) : [];
  if (!compared) rows.push(...steps.at(-1).map((now) => ({ now })));
  const first = rows.findIndex((row) => row.differs);
  // Wording varies from trial to trial, so the first call that differs is often the better lead.
  const firstCall = rows.findIndex((row) => row.differs && isCall(row.now ?? row.old));
  const turnOf = (row) => (row?.now ?? row?.old)?.turn;
  const turns = sides.findLast((side) => side.record).record.turns;
  const content = rows.map((row, at) => [
    turns && turnOf(row) !== turnOf(rows[at - 1]) && turnHeading(turnOf(row), turns, sides.at(-1).trial),
    at === first && h("p.first", `First difference, at step ${at + 1}`),
    at === firstCall && at > first && h("p.first", `First difference in the calls, at step ${at + 1}`),
    stepRow(row, sides),
  ]);
  const same = compared && first < 0 && h("span.count", "the same on both sides");
  return rows.length && h("section.part", h("h3", "Steps", same), content);
}

function turnHeading(turn, turns, trial) {
  const score = trial?.turnScores.find(([scored]) => scored === turn)?.[1];
  const title = h(
    "p",
    `Turn ${turn}`,
    score !== undefined && h("span", ` · this run scores ${score.toFixed(2)}`),
  );
  return h("div.turn", title, h("pre.said", turns[turn - 1]));
}

function stepRow({ old, now, differs }, sides) {
  const texts = old && now && differs ? markedWords(old.text, now.text) : [old?.text, now?.text];
  const cells = [old, now].map((step, at) => {
    if (!step) return h("div.gap", differs && "No such step");
    return h(
      `div.step.${differs ? ["taken", "added"][at] : ""}`,
      h(
        "header",
        h("span", STEP_TITLES[step.kind]),
        step.name && h("b.id", step.name),
        sides.length > 1 && h("span.whose", sides[at].title),
      ),
      step.text ? h("pre", texts[at]) : isOutput(step) && h("pre", h("em", "empty")),
      step.result && h("pre.result", h("span", "returned "), step.result),
      step.failed && h("pre.result", h("span", "ended in an error "), step.failed),
    );
  });
  return h("div.sides.steps", cells.slice(-sides.length));
}

function marksOf(trial, side) {
  const mark = ([item, score, reason, judge, turn]) =>
    h(
      "li",
      h("p.item", h("span", item), meter("info", 0, score), h("b", score.toFixed(2))),
      reason && h("p.reason", reason),
      (judge || turn > 1) &&
        h("p.run", [judge, side.record.turns && `turn ${turn}`].filter(Boolean).join(" · ")),
    );
  return trial.marks.length && h("ul.entries", trial.marks.map(mark));
}

function contractsOf(trial) {
  const assertion = ([contract, kind, held, observed, why, message]) =>
    h(
      "li",
      h(
        "p.item",
        h("span", h("b", contract), " ", kind),
        held ? badge("good", "Held") : held === null ? badge("warn", "Not observed") : badge("bad", "Broken"),
      ),
      observed && h("p.reason", "Observed ", h("code", observed)),
      why.length && h("p.reason", phrase(why)),
      message && h("p.reason", message),
    );
  return trial.contracts.length && h("ul.entries", trial.contracts.map(assertion));
}

function everyTrial(sides) {
  const rows = sides.flatMap((side) =>
    (side.record?.trials ?? []).map((trial) => [
      side.title,
      `${trial.at + 1}`,
      [outcomeBadge(trial), " ", ROLES[trial.role]],
      wasScored(trial) ? trial.score.toFixed(2) : "–",
      trial.latency ?? "–",
      trial.cost ?? "–",
      trial.failures.length ? phrase(trial.failures[0][0]) : trial.error && h("code", trial.error),
    ]),
  );
  return table(
    [
      "Run|tight",
      "Trial|number",
      "Outcome",
      "Score|number",
      "Latency|number",
      "Cost|number",
      "First problem",
    ],
    rows,
  );
}
