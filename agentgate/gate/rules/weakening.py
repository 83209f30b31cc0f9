"""The rule for changes that make the gate itself easier to pass. They are allowed, but need review.

It covers removed or edited cases, loosened settings and contracts, changed prices, and changed recordings and
checkers.
The text of each finding is also the ground that an approval stores, so rewording one voids such approvals.
"""

from collections.abc import Iterator
from dataclasses import replace

from agentgate.canonical import Json, json_equal, to_json
from agentgate.gate.base_policy import build_base_run
from agentgate.gate.findings import Findings
from agentgate.gate.pairing import RunPairing
from agentgate.gate.rules.checker_edits import find_checker_edits
from agentgate.phrase import Phrase, list_names, parse_message, pluralize, say
from agentgate.records.policy import ContractPolicy, Policy, SuitePolicy
from agentgate.records.run import CaseRecord, Run
from agentgate.records.verdict import Cause, Reason, Verdict


def assess_weakening(pairing: RunPairing, findings: Findings) -> None:
    run = pairing.run
    base_run = build_base_run(run, pairing.baseline)
    if run.terms and run.terms.problem:
        # Only a baseline of that very commit can stand in. An older one lacks the rules added since.
        has_stand_in = base_run is not None and base_run.source.commit == run.terms.commit
        findings.reasons.append(_describe_unreadable_base(run.terms.problem, has_stand_in=has_stand_in))
    if base_run is None:
        return
    checker_edits = find_checker_edits(run, pairing.baseline)
    wider_reuse = list(_compare_reuse(base_run.policy, run.policy, pairing.baseline))
    if base_run is not pairing.baseline:
        pairing = RunPairing(run, base_run)

    rule_changes = [
        *_compare_settings(base_run.policy, run.policy),
        *_compare_priced_models(base_run, run),
        *_compare_contracts(base_run.policy, run.policy),
        *_compare_recordings(pairing),
        *wider_reuse,
    ]
    if not pairing.comparable:
        text = "The answers are now {}, were {}, so nothing could be compared"
        rule_changes.insert(0, say(text, run.kind, base_run.kind))
    case_changes = _find_weakened_cases(pairing)
    if not rule_changes and not case_changes and not checker_edits:
        return
    case_details = [
        say(f"{pluralize(len(cases), 'case')} {change}: ") + list_names((case.id for case in cases), most=10)
        for change, cases in case_changes.items()
    ]
    case_grounds = [
        f"{change}: {_identify_case(run, case)}" for change, cases in case_changes.items() for case in cases
    ]
    if checker_edits:
        case_details.append(say("Changed, and loaded by a checker: ") + list_names(checker_edits, most=10))
        case_grounds += [f"loaded by a checker: {path}" for path in checker_edits]
    if run.rules_version >= 2:
        # The finding on recordings names no suite, and only the first few cases.
        rerecorded = _list_rerecorded_cases(pairing)
        case_grounds += [f"changed recording: {_identify_case(run, case)}" for case in rerecorded]
    findings.reasons.append(
        Reason(
            Verdict.REVIEW,
            Cause.WEAKENED,
            say("the gate is weakened"),
            (*case_details, *rule_changes),
            grounds=(*case_grounds, *map(str, rule_changes)),
        )
    )


def find_loosened_contracts(old: Policy, new: Policy) -> Iterator[ContractPolicy]:
    """Yield the old contracts that the new policy removes or makes less strict."""
    for contract in old.contracts:
        if any(_compare_contracts(replace(old, contracts=(contract,)), new)):
            yield contract


def _identify_case(run: Run, case: CaseRecord) -> str:
    """Name a case in an approval. Two suites may use the same id."""
    if run.rules_version < 2:
        return case.id
    return to_json(list(case.key))


def _describe_unreadable_base(problem: str, *, has_stand_in: bool) -> Reason:
    if has_stand_in:
        text = "The base commit's config could not be read, so the baseline's rules stand in: "
        return Reason(Verdict.PASS, Cause.BASELINE, say(text) + parse_message(problem))
    headline = say("the base commit's config could not be read, so the gate may be weakened")
    return Reason(Verdict.REVIEW, Cause.WEAKENED, headline, (parse_message(problem),))


def _find_weakened_cases(pairing: RunPairing) -> dict[str, list[CaseRecord]]:
    """Return the weakened cases, keyed by the words that say what happened to them."""
    newly_known_failures = []
    edited = []
    lost_a_check = []
    for pair in pairing.pairs:
        case = pair.current
        if pair.previous is None:
            continue
        if case.known_failure and not pair.previous.known_failure:
            newly_known_failures.append(case)
        if pair.baseline or not pairing.comparable:
            continue
        if set(case.checks) < set(pair.previous.checks):
            lost_a_check.append(case)
        elif _may_have_passed(pair.previous):
            edited.append(case)
    changes = {
        "removed": pairing.removed,
        "lost a check": lost_a_check,
        "edited after passing, so not comparable": edited,
        "newly marked as a known failure": newly_known_failures,
    }
    return {change: cases for change, cases in changes.items() if cases}


def _may_have_passed(case: CaseRecord) -> bool:
    """Return whether the case passed. One with no trials is assumed to have, unless it is a known failure."""
    if case.trials:
        return any(trial.passed for trial in case.trials)
    return not case.known_failure


def _compare_settings(old: Policy, new: Policy) -> Iterator[Phrase]:
    if new.report_only and not old.report_only:
        yield say("{} is turned on", "gate.report_only")
    if new.self_approval and not old.self_approval:
        yield say("{} is turned on", "gate.self_approval")
    if old.locked and not new.locked:
        yield say("{} is turned off", "gate.locked")
    if old.block_on_regression and not new.block_on_regression:
        yield say("{} is turned off", "gate.block_on_regression")
    if newly_ignored := [entry for entry in new.ignored if entry not in old.ignored]:
        yield say("{} now has ", "observe.ignore") + list_names(newly_ignored, most=len(newly_ignored))
    # A lower false-block rate makes the gate slower to block.
    yield from _compare_bound(
        "gate.false_block_rate", old.false_block_rate, new.false_block_rate, minimum=True
    )
    yield from _compare_bound("gate.detect", old.detect, new.detect)
    yield from _compare_bound("gate.max_cost_rise", old.max_cost_rise, new.max_cost_rise)
    yield from _compare_bound("gate.max_score_drop", old.max_score_drop, new.max_score_drop)
    for model, old_price in old.prices.items():
        price = new.prices.get(model)
        if price is None:
            yield say("The price of {} is removed, so its cost may be lower or unknown", model)
        elif price.input < old_price.input or price.output < old_price.output:
            yield say("The price of {} is lowered, which makes every cost limit easier", model)
    new_suites = {suite.name: suite for suite in new.suites}
    for suite in old.suites:
        if suite.name in new_suites:
            yield from _compare_suite(suite, new_suites[suite.name])


def _compare_reuse(old: Policy, new: Policy, baseline: Run | None) -> Iterator[Phrase]:
    """Yield what would let later changes be answered from tapes where they now run live."""
    if not new.reuse.enabled:
        return
    if hosts := [host for host in new.reuse.hosts if host not in old.reuse.hosts]:
        yield say("{} now has ", "reuse.hosts") + list_names(hosts, most=len(hosts))
    masks = [mask for mask in new.reuse.masks if mask not in old.reuse.masks]
    if masks and baseline and any(case.tapes for case in baseline.cases):
        yield say("{} now has ", "replay.masks") + list_names(masks, most=len(masks))


def _compare_suite(old: SuitePolicy, new: SuitePolicy) -> Iterator[Phrase]:
    name = old.name
    yield from _compare_bound(f"{name}.threshold", old.threshold, new.threshold, minimum=True)
    if old.graded != new.graded and (old.graded or old.threshold is not None):
        yield say("{} is changed, and with it what the suite is held to", f"{name}.score")
    yield from _compare_bound(f"{name}.limits.p95_latency_ms", old.p95_latency_ms, new.p95_latency_ms)
    yield from _compare_bound(
        f"{name}.limits.cost_per_call_usd", old.cost_per_call_usd, new.cost_per_call_usd
    )


def _compare_bound(
    key: str, old: float | None, new: float | None, *, minimum: bool = False
) -> Iterator[Phrase]:
    """Yield a finding if a setting is removed or loosened. It is a maximum, unless `minimum` is set."""
    if old is None:
        return
    if new is None:
        yield say(f"{{}} is removed, was {old:g}", key)
        return
    is_looser = new < old if minimum else new > old
    if is_looser:
        yield say(f"{{}} is now {new:g}, was {old:g}", key)


def _compare_priced_models(base_run: Run, run: Run) -> Iterator[Phrase]:
    """Yield a finding for a new price, which can hide an increase where costs were being compared."""
    added = [model for model in run.policy.prices if model not in base_run.policy.prices]
    if added and any(trial.usage.cost_usd is not None for trial in base_run.trials()):
        yield say("A price is set for ") + list_names(added)


def _list_rerecorded_cases(pairing: RunPairing) -> list[CaseRecord]:
    return [
        pair.current
        for pair in pairing.pairs
        if pairing.comparable
        and pair.previous
        and pair.previous.recording
        and pair.current.recording not in ("", pair.previous.recording)
    ]


def _compare_recordings(pairing: RunPairing) -> Iterator[Phrase]:
    """Yield the changed recordings. A recording decides what its case sees, so it can make any code pass."""
    if pairing.baseline is None or not pairing.comparable:
        return
    changed = [case.id for case in _list_rerecorded_cases(pairing)]
    if changed:
        text = f"{pluralize(len(changed), 'case')} with a changed recording or mask: "
        yield say(text) + list_names(changed, most=10)
    if not set(pairing.baseline.shared_recordings) <= set(pairing.run.shared_recordings):
        yield say("A recording in {} is changed or removed", "shared.json")


def _compare_contracts(old: Policy, new: Policy) -> Iterator[Phrase]:
    new_contracts = {contract.name: contract for contract in new.contracts}
    new_suites = {suite.name for suite in new.suites}
    for contract in old.contracts:
        if contract.name not in new_contracts:
            yield say("The contract {} is removed", contract.name)
            continue
        for change in _compare_contract(contract, new_contracts[contract.name], new_suites):
            yield say("The contract {} ", contract.name) + change


def _compare_contract(
    old: ContractPolicy, new: ContractPolicy, existing_suites: set[str]
) -> Iterator[Phrase]:
    if new.failure_mode.strictness < old.failure_mode.strictness:
        yield say("is now {}, was {}", new.failure_mode, old.failure_mode)
    if new.known_failure and not old.known_failure:
        yield say("is newly marked as a known failure")
    uncovered = [suite for suite in old.suites if suite in existing_suites and suite not in new.suites]
    if uncovered:
        yield say("no longer applies to ") + list_names(uncovered)
    for assertion in old.assertions:
        if not any(_is_at_least_as_strict(candidate, assertion) for candidate in new.assertions):
            yield say("has lost or loosened its {} assertion", assertion["type"])


def _is_at_least_as_strict(new: dict[str, Json], old: dict[str, Json]) -> bool:
    """Compare two assertions in their stored form. A type that has no order of strictness must be equal."""
    if any(new.get(key) != old.get(key) for key in ("type", "field", "turn")):
        return False
    match old.get("type"):
        case "allowed_values":
            return _is_subset(new["values"], old["values"])
        case "forbidden_tools":
            return _is_subset(old["tools"], new["tools"])
        case "required_fields":
            return _is_subset(old["fields"], new["fields"])
        case "min_confidence":
            return bool(new["threshold"] >= old["threshold"])
    return json_equal(new, old)


def _is_subset(items: list[Json], container: list[Json]) -> bool:
    return all(any(json_equal(item, other) for other in container) for item in items)
