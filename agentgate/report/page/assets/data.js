// The packed data, and the reader's choices, which live in the address so that links and Back work.

const unpacked = new Map();

function block(id) {
  if (!unpacked.has(id)) unpacked.set(id, unpack(document.getElementById(id).textContent));
  return unpacked.get(id);
}

function unpack(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json();
}

const main = await block("main");

function chosen() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

function address(changes) {
  const kept = Object.entries({ ...chosen(), ...changes }).filter(
    ([, value]) => value != null && value !== "",
  );
  return `#${new URLSearchParams(kept)}`;
}

function go(changes, { replace = false } = {}) {
  if (replace) location.replace(address(changes));
  else location.hash = address(changes);
}

/** The address is worked out when the link is followed, since the other choices may have changed by then. */
function link(changes, ...content) {
  const click = (event) => (event.currentTarget.href = address(changes));
  return h("a", { href: address(changes), click }, content);
}

const NO_FILTER = { q: null, show: null, suite: null, tag: null };
const atCase = (number) => ({ case: main.cases[number][1], in: main.cases[number][0] });

const wasCompared = (run, base) => Boolean(document.getElementById(`pair-${run}-${base}`));

/**
 * The two runs that the choices name. `base` is "none" for a run that was judged on its own.
 * Large runs are compared one way only, so two that are named the other way round change places.
 */
function pairNamed(choices) {
  const run = /^(0|[1-9]\d*)$/.test(choices.run) && main.runs[choices.run] ? Number(choices.run) : 0;
  const others = main.runs.map((_, at) => String(at)).filter((at) => at !== String(run));
  const named = [
    [run, choices.base],
    [choices.base, run],
    ...[main.runs[run].judgedAgainst, ...others].map((base) => [run, base]),
    ...others.map((other) => [other, run]),
  ].find((pair) => wasCompared(...pair));
  return { run: Number(named[0]), base: String(named[1]) };
}

/** What the gate said of a pair, with one row for each case, the gravest first. */
async function loadPair({ run, base }) {
  const [pair, now, before] = await Promise.all([
    block(`pair-${run}-${base}`),
    listing(run),
    base === "none" ? new Map() : listing(base),
  ]);
  const rows = (pair.case ?? []).map((number, at) => ({
    number,
    suite: main.cases[number][0],
    id: main.cases[number][1],
    standing: pair.standing[at],
    change: pair.change[at],
    cause: pair.causes[pair.cause[at]],
    shown: pair.shown[at],
    before: pair.before[at],
    now: pair.now[at],
    trials: now.get(number)?.trials ?? "",
    oldTrials: pair.before[at] === "–" ? "" : before.get(number).trials,
    about: now.get(number) ?? before.get(number),
  }));
  const rank = Object.fromEntries(Object.keys(STANDINGS).map((standing, at) => [standing, at]));
  rows.sort((one, other) => rank[one.standing] - rank[other.standing]);
  return { ...pair, run, base: base === "none" ? null : Number(base), rows };
}

async function listing(run) {
  const list = await block(`run-${run}`);
  const about = (at) => ({
    input: list.input[at],
    trials: list.trials[at],
    tags: list.tagSets[list.tags[at]],
  });
  return new Map(list.case.map((number, at) => [number, about(at)]));
}

const blockOf = (number) => block(`cases-${Math.floor(number / main.casesPerBlock)}`);

/** One case in one run, or null where the run does not have it. */
function recordIn(shelf, number, run) {
  const record = run === null ? null : shelf.cases[number % main.casesPerBlock][run];
  if (!record) return null;
  const { parts } = shelf;
  const trials = record.trials.map(([part, latency, cost, tokens], at) => {
    const [outcome, role, score, steps = [], failures = [], marks = [], contracts = [], ...rest] =
      parts[part];
    const [error = "", stderr = "", models = [], turnScores = [], endState = ""] = rest;
    const spent = { latency, cost, tokens, models };
    const full = steps.map(([id, turn, result]) => {
      const [kind, name, text, failed] = shelf.steps[id];
      return { id, turn, result: parts[result], kind, name, text, failed };
    });
    return {
      at,
      outcome,
      role,
      score,
      steps: full,
      failures,
      marks,
      contracts,
      error,
      stderr,
      endState,
      turnScores,
      ...spent,
    };
  });
  return {
    input: parts[record.input],
    turns: parts[record.turns],
    place: parts[record.place],
    known: record.known,
    trials,
  };
}

/** How the gate's finding for a case is worded and coloured, in the order in which cases are listed. */
const STANDINGS = {
  regressed: ["Regressed", "bad", "It got worse, beyond chance"],
  blocking: ["Blocking", "bad", "It fails the gate"],
  contract: ["Breaks a contract", "bad", "It breaks a hard contract"],
  review: ["Needs review", "warn", "A person must look at it"],
  not_run: ["Not run", "warn", "It has no result"],
  doubtful: ["In doubt", "warn", "Failing more than usual, though not beyond chance"],
  drifted: ["Drifted", "warn", "It fails without this change too"],
  failing: ["Failing", "warn", "It did not pass, but is not shown to have regressed"],
  fixed: ["Fixed", "info", "It got better"],
  flaky: ["Flaky", "flaky", "It passes only some of the time"],
  broken_on_main: ["Already broken", "quiet", "It broke before this change"],
  known_failure: ["Known failure", "quiet", "It did not pass before either, or is marked as known"],
  removed: ["Removed", "quiet", "Only the baseline has it"],
  passing: ["Passing", "good", "Every trial passed"],
};

function standingBadge(standing) {
  const [label, tone, meaning] = STANDINGS[standing];
  return badge(tone, label, meaning);
}

function standingsIn(rows) {
  const counts = new Map();
  for (const { standing } of rows) counts.set(standing, (counts.get(standing) ?? 0) + 1);
  return [...counts];
}

const shortCommit = (commit) => (commit.length >= 40 ? commit.slice(0, 7) : commit);

function runName(run) {
  const source = [run.branch, shortCommit(run.commit)].filter(Boolean).join(" @ ");
  return [run.tags.join(", "), run.model, source].filter(Boolean).join(" · ") || run.role;
}

const runLabel = (run) =>
  `${runName(run)} · ${when(run.started, DAY)} ${when(run.started, HOUR)} · ${run.id.split("-").at(-1)}`;
