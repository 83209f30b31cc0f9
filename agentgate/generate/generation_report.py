"""What `generate` reports at the end: the cases it kept and dropped, what that cost, and what to do next."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from agentgate.api.context import RunContext
from agentgate.canonical import Json
from agentgate.config.placeholders import reads_expected
from agentgate.config.project import Project
from agentgate.errors import AgentgateError
from agentgate.generate.agent_profile import has_native_config
from agentgate.generate.generation import GenerationResult
from agentgate.phrase import format_amount, pluralize, truncate
from agentgate.records.case_kinds import classify_case
from agentgate.records.reply import Usage
from agentgate.redact import Redactor

_MAX_REASONS_LISTED = 5


def serialize_generation(result: GenerationResult, redactor: Redactor) -> Json:
    """Return the object that `--json` prints."""
    usage = result.drafted.usage
    return {
        "version": 1,
        "exit_code": result.exit_code,
        "file": str(result.file) if result.file else None,
        "model": result.model,
        "asked": [asdict(quota) for quota in result.quotas],
        "cases": result.cases,
        "mended": result.drafted.repaired,
        "duplicates": result.duplicates,
        "rejected": result.serialize_rejected(redactor),
        "skipped": {redactor(reason): number for reason, number in result.skipped.items()},
        "model_calls": usage.calls,
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cost_usd": usage.cost_usd if usage.calls else 0,
        "error": redactor(result.error.message) if result.error else None,
    }


def format_generation(result: GenerationResult, context: RunContext) -> Iterator[str]:
    """Yield the lines of the report. This loads the project again, to see if a suite reads the new file."""
    drafted = result.drafted
    yield from _format_dropped(result, context.redactor)
    if drafted.usage.calls:
        yield _format_cost(drafted.usage)
    if result.plan:
        yield result.plan
    elif result.file:
        yield _format_written(result)
        yield from _format_next_step(result, result.file, context)
        has_judge = result.project and result.project.config.judge.model
        if not has_judge and any("judge" in check for case in result.cases for check in case["checks"]):
            yield "Some checks need a `judge` in the config."
    elif not result.write_error:
        line = "No case was written."
        if drafted.rejected and not drafted.error:
            line += " A stronger `--model` may do better."
        yield line


def _format_dropped(result: GenerationResult, redactor: Redactor) -> Iterator[str]:
    for reason, number in result.skipped.most_common(_MAX_REASONS_LISTED):
        yield f"Left out {pluralize(number, 'example')}: {reason}"
    if result.duplicates:
        line = f"Dropped {pluralize(result.duplicates, 'duplicate')}."
        if result.project and not result.model:
            line += " `--again` allows inputs that your cases have."
        yield line
    if rejected := result.drafted.rejected:
        line = f"Rejected {pluralize(len(rejected), 'draft')}"
        if result.rejected_file:
            line += f", kept in {result.rejected_file}"
        yield f"{line}:"
        for reason, number in Counter(draft.problem for draft in rejected).most_common(_MAX_REASONS_LISTED):
            yield f"  {number:,} × {truncate(' '.join(redactor(reason).split()), 200)}"


def _format_cost(usage: Usage) -> str:
    line = pluralize(usage.calls, "model call")
    if usage.billed:
        line += f", {usage.input_tokens:,} tokens in and {usage.output_tokens:,} out"
    if usage.cost_usd is not None:
        cost = format_amount("usd", usage.cost_usd)
    elif usage.billed:
        cost = "unknown, as the model has no price; add one under `prices`"
    else:
        cost = "unknown, as no tokens were reported"
    return f"{line}. Cost: {cost}."


def _format_written(result: GenerationResult) -> str:
    if len(result.cases) < result.drafted.asked:
        line = f"Wrote {len(result.cases):,} of {result.drafted.asked:,} cases to {result.file}"
    else:
        line = f"Wrote {pluralize(len(result.cases), 'case')} to {result.file}"
    if result.model:
        kinds = Counter(kind for case in result.cases for kind in sorted(classify_case(case["tags"])))
        line += ": " + ", ".join(f"{number:,} {kind}" for kind, number in kinds.items())
    return f"{line}."


def _format_next_step(result: GenerationResult, file: Path, context: RunContext) -> Iterator[str]:
    project = result.project
    if project is None:
        yield from _format_new_suite(file, Path(), "an agentgate.yaml, which `agentgate init` writes")
    elif step := _describe_reading_suite(project, file, context):
        yield step
    elif not has_native_config(project):
        yield "Review them. They are in agentgate's format, so they need a suite in an agentgate.yaml."
    elif suite := _find_compatible_suite(project, result.suite):
        path = _quote_relative_path(file, project.file.parent)
        yield f"Review them, then add {path} to the `cases` of the suite `{suite}`."
    else:
        yield from _format_new_suite(file, project.file.parent, str(project.file))


def _format_new_suite(file: Path, config_folder: Path, config_name: str) -> Iterator[str]:
    yield f"Review them, then add this under `suites` in {config_name}:"
    yield f"  - {{name: {json.dumps(file.stem)}, cases: {_quote_relative_path(file, config_folder)}}}"


def _quote_relative_path(file: Path, folder: Path) -> str:
    return json.dumps(Path(os.path.relpath(file, folder)).as_posix())


def _describe_reading_suite(project: Project, file: Path, context: RunContext) -> str:
    """Return the next step if a suite's glob already matches the new file, and otherwise an empty string."""
    try:
        cases = context.load_project(project.loaded_from, project.options).cases
    except AgentgateError as error:
        return f"A suite's glob matches the file, but its cases do not fit there; move it.\n{error}"
    names_of_file = set(filter(file.samefile, {case.place.file for case in cases}))
    for case in cases:
        if case.place.file in names_of_file:
            return f"Review them now: the suite `{case.suite}` already reads this file."
    return ""


def _find_compatible_suite(project: Project, name: str | None) -> str | None:
    """Return the named or first suite, unless its columns or checks would need what these cases lack."""
    suites = project.config.suites
    suite = next(suite for suite in suites if suite.name == (name or suites[0].name))
    if suite.columns or any(map(reads_expected, suite.checks)):
        return None
    return suite.name
