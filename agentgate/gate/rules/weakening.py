"""Changes that make the gate itself easier to pass. They are allowed, but a person must see them."""

from collections.abc import Iterator
from dataclasses import replace

from agentgate.canonical import Json, json_equal
from agentgate.gate.base_policy import former
from agentgate.gate.findings import Findings
from agentgate.gate.pairing import Pairing
from agentgate.gate.recordings import changed_recordings
from agentgate.phrase import Phrase, list_names, parse_message, pluralize, say
from agentgate.records.policy import ContractPolicy, Policy
from agentgate.records.run import Run
from agentgate.records.verdict import Cause, Reason, Verdict


def assess_weakening(pairing: Pairing, findings: Findings) -> None:
    run = pairing.run
    before = former(run, pairing.baseline)
    if run.terms and run.terms.problem:
        # An older baseline knows nothing of the rules that the base has gained since.
        is_of_the_base = before is not None and before.source.commit == run.terms.commit
        findings.reasons.append(_unread(run.terms.problem, has_baseline=is_of_the_base))
    if before is None:
        return
    if before is not pairing.baseline:
        pairing = Pairing(run, before)
    rules = [
        *_settings(before.policy, run.policy),
        *_new_prices(before, run),
        *_contracts(before.policy, run.policy),
        *changed_recordings(pairing),
    ]
    if not pairing.comparable:
        rules.insert(
            0, say("The answers are now {}, were {}, so nothing could be compared", run.kind, before.kind)
        )
    cases = [(ids, what) for ids, what in _cases(pairing) if ids]
    if rules or cases:
        listed = (
            say(f"{pluralize(len(ids), 'case')} {what}: ") + list_names(ids, most=10) for ids, what in cases
        )
        grounds = (*(f"{what}: {id}" for ids, what in cases for id in ids), *map(str, rules))
        headline = say("the gate is weakened")
        findings.reasons.append(
            Reason(Verdict.REVIEW, Cause.WEAKENED, headline, (*listed, *rules), grounds=grounds)
        )


def find_loosened_contracts(old: Policy, new: Policy) -> Iterator[ContractPolicy]:
    """The old contracts that are gone, or ask less than they did."""
    return (was for was in old.contracts if any(_contracts(replace(old, contracts=(was,)), new)))


def _unread(problem: str, *, has_baseline: bool) -> Reason:
    if has_baseline:
        words = "The base commit's config could not be read, so the baseline's rules stand in: "
        return Reason(Verdict.PASS, Cause.BASELINE, say(words) + parse_message(problem))
    headline = say("the base commit's config could not be read, so the gate may be weakened")
    return Reason(Verdict.REVIEW, Cause.WEAKENED, headline, (parse_message(problem),))


def _new_prices(before: Run, run: Run) -> Iterator[Phrase]:
    """Where costs were being compared, a price of one's own can hide a rise."""
    added = [model for model in run.policy.prices if model not in before.policy.prices]
    if added and any(trial.usage.cost_usd is not None for trial in before.trials()):
        yield say("A price is set for ") + list_names(added)


def _cases(pairing: Pairing) -> Iterator[tuple[list[str], str]]:
    marked, edited, unchecked = [], [], []
    for pair in pairing.pairs:
        if pair.old is None:
            continue
        if pair.now.known_failure and not pair.old.known_failure:
            marked.append(pair.now.id)
        if pair.before or not pairing.comparable:
            continue
        if set(pair.now.checks) < set(pair.old.checks):
            unchecked.append(pair.now.id)
        elif any(t.passed for t in pair.old.trials) or not (pair.old.trials or pair.old.known_failure):
            edited.append(pair.now.id)
    yield from (
        ([case.id for case in pairing.removed], "removed"),
        (unchecked, "lost a check"),
        (edited, "edited after passing, so not comparable"),
        (marked, "newly marked as a known failure"),
    )


def _settings(old: Policy, new: Policy) -> Iterator[Phrase]:
    if new.report_only and not old.report_only:
        yield say("{} is turned on", "gate.report_only")
    if new.self_approval and not old.self_approval:
        yield say("{} is turned on", "gate.self_approval")
    if old.locked and not new.locked:
        yield say("{} is turned off", "gate.locked")
    if old.block_on_regression and not new.block_on_regression:
        yield say("{} is turned off", "gate.block_on_regression")
    yield from _loosened("gate.false_block_rate", old.false_block_rate, new.false_block_rate, floor=True)
    yield from _loosened("gate.max_cost_rise", old.max_cost_rise, new.max_cost_rise, floor=False)
    yield from _loosened("gate.max_score_drop", old.max_score_drop, new.max_score_drop, floor=False)
    for model, was_price in old.prices.items():
        price = new.prices.get(model)
        if price and (price.input < was_price.input or price.output < was_price.output):
            yield say("The price of {} is lowered, which makes every cost limit easier", model)
    suites = {suite.name: suite for suite in new.suites}
    for was in old.suites:
        if now := suites.get(was.name):
            yield from _loosened(f"{was.name}.threshold", was.threshold, now.threshold, floor=True)
            if was.graded != now.graded and (was.graded or was.threshold is not None):
                yield say("{} is changed, and with it what the suite is held to", f"{was.name}.score")
            for limit in ("p95_latency_ms", "cost_per_call_usd"):
                name = f"{was.name}.limits.{limit}"
                yield from _loosened(name, getattr(was, limit), getattr(now, limit), floor=False)


def _loosened(name: str, old: float | None, new: float | None, *, floor: bool) -> Iterator[Phrase]:
    if old is not None and (new is None or (new < old if floor else new > old)):
        yield say(f"{{}} is {'removed' if new is None else f'now {new:g}'}, was {old:g}", name)


def _contracts(old: Policy, new: Policy) -> Iterator[Phrase]:
    contracts = {contract.name: contract for contract in new.contracts}
    suites = {suite.name for suite in new.suites}
    for was in old.contracts:
        if now := contracts.get(was.name):
            yield from (say("The contract {} ", was.name) + change for change in _contract(was, now, suites))
        else:
            yield say("The contract {} is removed", was.name)


def _contract(was: ContractPolicy, now: ContractPolicy, suites: set[str]) -> Iterator[Phrase]:
    if now.failure_mode.strictness < was.failure_mode.strictness:
        yield say("is now {}, was {}", now.failure_mode, was.failure_mode)
    if dropped := [suite for suite in was.suites if suite in suites and suite not in now.suites]:
        yield say("no longer applies to ") + list_names(dropped)
    for assertion in was.assertions:
        if not any(_at_least_as_strict(other, assertion) for other in now.assertions):
            yield say("has lost or loosened its {} assertion", assertion["type"])


def _at_least_as_strict(new: dict[str, Json], old: dict[str, Json]) -> bool:
    if any(new.get(key) != old.get(key) for key in ("type", "field", "turn")):
        return False
    match old.get("type"):
        case "allowed_values":
            return _within(new["values"], old["values"])
        case "forbidden_tools":
            return _within(old["tools"], new["tools"])
        case "required_fields":
            return _within(old["fields"], new["fields"])
        case "min_confidence":
            return bool(new["threshold"] >= old["threshold"])
    return json_equal(new, old)


def _within(some: list[Json], every: list[Json]) -> bool:
    return all(any(json_equal(item, other) for other in every) for item in some)
