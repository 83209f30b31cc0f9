"""Words what a change did to the model's input, which cases were replayed, and what that saved."""

from agentgate.canonical import Json
from agentgate.phrase import Phrase, format_amount, pluralize, say
from agentgate.records.verdict import Decision, ReuseResult
from agentgate.report.figures import count_replays, sum_agent_cost, sum_grading_usage, sum_simulation_usage

_MAX_CAUSES = 3


def describe_reuse(decision: Decision) -> Phrase:
    """Return a sentence such as "The system prompt changed in 12 cases, which ran live; 82 replayed ..."."""
    reuse = decision.reuse
    if reuse is None or decision.run.withheld:
        return Phrase()
    clauses = _describe_live_cases(reuse)
    if not clauses and reuse.replayed:
        clauses.append(say("no model request changed"))
    if reuse.from_earlier_push:
        clauses.append(say(f"{reuse.from_earlier_push:,} of them kept the trials of an earlier push"))
    if unchanged := reuse.replayed - reuse.regressed:
        clauses.append(say(f"{unchanged:,} replayed unchanged"))
    if reuse.regressed:
        clauses.append(say(f"{reuse.regressed:,} replayed with a worse result"))
    spent = _sum_spent(decision)
    if reuse.saved_usd and spent is not None:
        clauses.append(
            say(f"{format_amount('usd', spent)} spent, {format_amount('usd', reuse.saved_usd)} saved")
        )
    sentence = clauses[0]
    for clause in clauses[1:]:
        sentence += say("; ") + clause
    return sentence + say(".")


def reuse_to_json(decision: Decision) -> Json:
    reuse = decision.reuse
    if reuse is None:
        return None
    return {
        "message": str(describe_reuse(decision)),
        "replayed_cases": reuse.replayed,
        "live_cases": len(decision.run.cases) - reuse.replayed - reuse.from_earlier_push,
        "cases_from_earlier_push": reuse.from_earlier_push,
        "replays": count_replays(decision.run),
        "changes": [{"message": str(what), "cases": cases} for what, cases in reuse.changes],
        "other_causes": [{"message": str(why), "cases": cases} for why, cases in reuse.other_causes],
        "spent_usd": _sum_spent(decision),
        "saved_usd": reuse.saved_usd,
    }


def _describe_live_cases(reuse: ReuseResult) -> list[Phrase]:
    verb = "needed live trials" if reuse.from_earlier_push else "ran live"
    clauses = [
        what + say(f" in {pluralize(cases, 'case')}, which {verb}")
        for what, cases in reuse.changes[:_MAX_CAUSES]
    ]
    others = reuse.other_causes[: _MAX_CAUSES - len(clauses)]
    clauses += [say(f"{pluralize(cases, 'case')} {verb} because ") + why for why, cases in others]
    if unlisted := sum(cases for _, cases in (*reuse.changes, *reuse.other_causes)[len(clauses) :]):
        clauses.append(say(f"{unlisted:,} more {verb}"))
    return clauses


def _sum_spent(decision: Decision) -> float | None:
    """Return what the models of the agent, the judges and the simulated users were paid, if that is known."""
    run = decision.run
    _, grading_cost = sum_grading_usage(run)
    _, simulation_cost = sum_simulation_usage(run)
    agent_cost = sum_agent_cost(run)
    if all(trial.is_reused for trial in run.trials()):
        agent_cost = 0.0
    if agent_cost is None or grading_cost is None or simulation_cost is None:
        return None
    return agent_cost + grading_cost + simulation_cost
