"""Collects examples of an agent's inputs and replies from traces, stored runs, recordings and JSON logs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agentgate import canonical
from agentgate.agents.base import Crash
from agentgate.agents.envelope import is_envelope, parse_response
from agentgate.agents.prompt import ToolDefinition
from agentgate.canonical import Json
from agentgate.capture import recording
from agentgate.config.project import Project
from agentgate.errors import Place, UsageError
from agentgate.files.jsonl import parse_json_or_jsonl
from agentgate.files.text import read_text
from agentgate.generate.agent_profile import AgentExample
from agentgate.generate.transcripts import RecordedConversation, extract_conversation
from agentgate.logs import get_logger
from agentgate.records import run as run_file
from agentgate.records import trace as trace_file
from agentgate.records.blob import BlobUnavailable
from agentgate.records.case import Case
from agentgate.records.case_kinds import parse_kind_tag
from agentgate.records.reply import Reply
from agentgate.records.run import CaseRecord, Run
from agentgate.records.stored_reply import load_without_results
from agentgate.records.trial import Trial, may_be_truncated
from agentgate.redact import MASK, Redactor
from agentgate.store import runs, traces

logger = get_logger(__name__)

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_SOURCES_HINT = 'Give traces, recordings, runs, or JSON rows such as {"input": ..., "output": ...}.'
_TEXT_WAS_ALTERED = "text was masked or cut short"
_TRANSCRIPT_IS_GONE = "the transcript is not available"
_AGENT_FAILED = "the agent failed, or broke a check or a contract"


@dataclass(slots=True)
class ExampleCollector:
    """Accumulates usable examples. It skips failures, and any text that was redacted or truncated."""

    redactor: Redactor
    project: Project | None = None
    examples: list[AgentExample] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    """How many examples were skipped, by reason."""
    prompt: str = ""
    """The system prompt that the agent gave its model, if a recording shows it."""
    tools: list[ToolDefinition] = field(default_factory=list)
    """The tools that the agent offered its model in the recordings."""
    _cases_by_recording: dict[Path, Case] | None = None

    def read(self, path: Path) -> None:
        """Add the examples in a file, or in all the JSON files under a folder. Raises `UsageError`."""
        files = [path]
        if path.is_dir():
            files = sorted(
                file for file in path.rglob("*") if file.suffix.lower() in _JSON_SUFFIXES and file.is_file()
            )
        if not files:
            raise UsageError("it holds no JSON files", place=Place(str(path)), hint=_SOURCES_HINT)
        logger.debug("Reading examples from %d files at %s", len(files), path)
        for file in files:
            self._read_file(file)

    def add_run(self, run: Run) -> None:
        """Add the last clean pass of each case in a stored run."""
        for case in run.cases:
            passes = [trial for trial in case.completed_trials() if trial.reply and trial.is_clean_pass]
            if not passes:
                self.skipped[_AGENT_FAILED] += 1
                continue
            try:
                trial = passes[-1].map_replies(load_without_results)
            except BlobUnavailable:
                self.skipped[_TRANSCRIPT_IS_GONE] += 1
                continue
            is_conversation = trial.earlier and isinstance(case.input, list)
            turns = tuple(case.input) if is_conversation else (case.input,)
            reply = _combine_replies(trial)
            if any(map(may_be_truncated, (case.input, *_list_checkable_parts(reply)))):
                self.skipped[_TEXT_WAS_ALTERED] += 1
            elif MASK not in canonical.to_json(turns) and not _is_entire_input(case, turns):
                self.skipped["a run does not keep a case's history or context"] += 1
            else:
                self._add(AgentExample(turns, reply, f"run {run.id}", tags=_select_kind_tags(case.tags)))

    def _read_file(self, path: Path) -> None:
        name = str(path)
        text = read_text(path, name)
        rows = parse_json_or_jsonl(text, name)
        file_format = None
        if len(rows) == 1:
            document, place = rows[0]
            if isinstance(document, dict):
                file_format = document.get("format")
            elif isinstance(document, list):
                rows = [(row, place) for row in document]

        if file_format == trace_file.FORMAT:
            self._add_trace(traces.decode_trace(text, name))
        elif file_format == run_file.FORMAT:
            self.add_run(runs.decode_run(text.encode(), name))
        elif file_format == recording.FORMAT:
            if path.name != recording.SHARED:
                self._add_recording(extract_conversation(recording.decode(text, name), self.redactor), path)
        elif not rows:
            raise UsageError("it is empty", place=Place(name), hint=_SOURCES_HINT)
        else:
            for row, place in rows:
                self._add_log_row(row, place)

    def _add_trace(self, trace: trace_file.Trace) -> None:
        if trace.answered and trace.trial.is_clean_pass:
            reply = _combine_replies(trace.trial)
            self._add(AgentExample(trace.turns, reply, f"trace {trace.id}", trace.history))
        else:
            self.skipped[_AGENT_FAILED] += 1

    def _add_recording(self, conversation: RecordedConversation, path: Path) -> None:
        self.prompt = self.prompt or conversation.prompt
        self.tools += conversation.tools
        turns = conversation.turns
        history = conversation.history
        tags: tuple[str, ...] = ()
        if case := self._find_recorded_case(path):
            # The case has the agent's real input, which may differ from what the agent sent to its model.
            turns = case.turns
            history = tuple(case.messages(()))
            tags = _select_kind_tags(case.tags)
        if not turns or conversation.reply is None:
            self.skipped["the recording shows no one conversation with an answer"] += 1
        else:
            self._add(AgentExample(turns, conversation.reply, f"recording {path.name}", history, tags))

    def _find_recorded_case(self, path: Path) -> Case | None:
        """Return the project's case that this recording belongs to, if there is one."""
        if self.project is None:
            return None
        if self._cases_by_recording is None:
            recordings = recording.RecordingStore(self.project)
            cases = self.project.cases
            self._cases_by_recording = {recordings.path(case.key).resolve(): case for case in cases}
        return self._cases_by_recording.get(path.resolve())

    def _add_log_row(self, row: Json, place: Place) -> None:
        if not isinstance(row, dict) or row.get("input") is None:
            raise UsageError("this row has no `input`", place=place, hint=_SOURCES_HINT)
        if not is_envelope(row) and not row.get("error"):
            raise UsageError("this row has no `output`", place=place, hint=_SOURCES_HINT)
        history = row.get("history") or []
        if not isinstance(history, list) or not all(isinstance(message, dict) for message in history):
            raise UsageError("`history` must list messages, each with `role` and `content`", place=place)
        if row.get("error"):
            self.skipped[_AGENT_FAILED] += 1
            return
        try:
            reply = parse_response(row, None).reply
        except Crash:
            self.skipped["the row has no readable answer"] += 1
        else:
            source = f"{Path(place.file).name}:{place.line}"
            self._add(AgentExample((row["input"],), reply, source, tuple(history)))

    def _add(self, example: AgentExample) -> None:
        text = canonical.to_json([example.turns, example.history, *_list_checkable_parts(example.reply)])
        if MASK in self.redactor(text):
            self.skipped[_TEXT_WAS_ALTERED] += 1
        else:
            self.examples.append(example)


def _combine_replies(trial: Trial) -> Reply:
    """Return the last turn's output with all the turns' tool calls, which are unknown if any turn's are."""
    assert trial.reply is not None
    if any(reply.tool_calls is None for reply in trial.replies):
        return Reply(trial.reply.output, None)
    return Reply(
        trial.reply.output, tuple(call for reply in trial.replies for call in reply.tool_calls or ())
    )


def _list_checkable_parts(reply: Reply) -> list[Json]:
    """Return the parts of a reply that a case could be made from. Tool results are not among them."""
    return [reply.output, [[call.name, call.args] for call in reply.tool_calls or ()]]


def _is_entire_input(case: CaseRecord, turns: Sequence[Json]) -> bool:
    """Return whether these turns were all that the agent was given, with no history or context."""
    bare_case = Case(case.suite, case.id, tuple(turns), {}, case.place)
    return canonical.digest(bare_case.identity) == case.input_id


def _select_kind_tags(tags: Iterable[str]) -> tuple[str, ...]:
    return tuple(tag for tag in tags if parse_kind_tag(tag))
