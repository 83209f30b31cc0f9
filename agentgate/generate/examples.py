"""Examples of an agent at work, from traces, stored runs, recordings and logs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agentgate import canonical
from agentgate.agents.base import Crash
from agentgate.agents.envelope import is_envelope, parse_response
from agentgate.canonical import Json
from agentgate.capture import recording
from agentgate.config.project import Project
from agentgate.errors import Place, UsageError
from agentgate.files.jsonl import parse_json_or_jsonl
from agentgate.files.text import read_text
from agentgate.generate.agent_profile import AgentExample
from agentgate.generate.from_trace import is_clean_pass
from agentgate.generate.transcripts import RecordedConversation, extract_conversation
from agentgate.records import run as run_file
from agentgate.records import trace as trace_file
from agentgate.records.agents import ToolDefinition
from agentgate.records.case import Case
from agentgate.records.case_kinds import parse_kind_tag
from agentgate.records.reply import Reply
from agentgate.records.run import CaseRecord, Run
from agentgate.records.trial import Trial, may_be_truncated
from agentgate.redact import MASK, Redactor
from agentgate.store import runs, traces

_SUFFIXES = (".json", ".jsonl", ".ndjson")
_SOURCES = 'Give traces, recordings, runs, or JSON rows such as {"input": ..., "output": ...}.'
_ALTERED = "text was masked or cut short"
_UNSOUND = "the agent failed, or broke a check or a contract"


@dataclass(slots=True)
class ExampleCollector:
    mask: Redactor
    project: Project | None = None
    examples: list[AgentExample] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    """How many were left out, by the reason."""
    prompt: str = ""
    tools: list[ToolDefinition] = field(default_factory=list)
    """The prompt and tools that the agent gave its model, where a recording shows them."""
    _owners: dict[Path, Case] | None = None

    def read(self, path: Path) -> None:
        """A file, or all JSON files under a folder. Raises `UsageError`."""
        files = [path]
        if path.is_dir():
            files = sorted(
                one for one in path.rglob("*") if one.suffix.lower() in _SUFFIXES and one.is_file()
            )
        if not files:
            raise UsageError("it holds no JSON files", place=Place(str(path)), hint=_SOURCES)
        for file in files:
            self._file(file)

    def add_run(self, run: Run) -> None:
        for case in run.cases:
            trials = case.completed_trials()
            trial = next((one for one in reversed(trials) if one.reply and is_clean_pass(one)), None)
            if trial is None:
                self.skipped[_UNSOUND] += 1
                continue
            turns = tuple(case.input) if trial.earlier and isinstance(case.input, list) else (case.input,)
            reply = _last_reply(trial)
            if any(map(may_be_truncated, (case.input, *_parts(reply)))):
                self.skipped[_ALTERED] += 1
            elif MASK not in canonical.to_json(turns) and not _is_whole(case, turns):
                self.skipped["a run does not keep a case's history or context"] += 1
            else:
                self._add(AgentExample(turns, reply, f"run {run.id}", tags=_kind_tags(case.tags)))

    def _file(self, path: Path) -> None:
        name = str(path)
        text = read_text(path, name)
        values = parse_json_or_jsonl(text, name)
        first = values[0][0] if len(values) == 1 else None
        match first.get("format") if isinstance(first, dict) else None:
            case trace_file.FORMAT:
                self._trace(traces.decode_trace(text, name))
            case run_file.FORMAT:
                self.add_run(runs.decode_run(text.encode(), name))
            case recording.FORMAT:
                if path.name != recording.SHARED:
                    self._recording(extract_conversation(recording.decode(text, name), self.mask), path)
            case _:
                rows = [(row, values[0][1]) for row in first] if isinstance(first, list) else values
                if not rows:
                    raise UsageError("it is empty", place=Place(name), hint=_SOURCES)
                for row, place in rows:
                    self._row(row, place)

    def _trace(self, trace: trace_file.Trace) -> None:
        if not trace.answered or not is_clean_pass(trace.trial):
            self.skipped[_UNSOUND] += 1
        else:
            self._add(AgentExample(trace.turns, _last_reply(trace.trial), f"trace {trace.id}", trace.history))

    def _recording(self, heard: RecordedConversation, path: Path) -> None:
        self.prompt = self.prompt or heard.prompt
        self.tools += heard.tools
        turns, history, tags = heard.turns, heard.history, tuple[str, ...]()
        if case := self._owner(path):
            # What the agent told its model need not be what the agent was told.
            turns, tags = case.turns, _kind_tags(case.tags)
            history = tuple(case.messages(()))
        if not turns or heard.reply is None:
            self.skipped["the recording shows no one conversation with an answer"] += 1
        else:
            self._add(AgentExample(turns, heard.reply, f"recording {path.name}", history, tags))

    def _owner(self, path: Path) -> Case | None:
        if self.project and self._owners is None:
            shelf = recording.RecordingStore(self.project)
            self._owners = {shelf.path(case.key).resolve(): case for case in self.project.cases}
        return (self._owners or {}).get(path.resolve())

    def _row(self, row: Json, place: Place) -> None:
        if not isinstance(row, dict) or row.get("input") is None:
            raise UsageError("this row has no `input`", place=place, hint=_SOURCES)
        if not is_envelope(row) and not row.get("error"):
            raise UsageError("this row has no `output`", place=place, hint=_SOURCES)
        history = row.get("history") or []
        if not isinstance(history, list) or not all(isinstance(one, dict) for one in history):
            raise UsageError("`history` must list messages, each with `role` and `content`", place=place)
        if row.get("error"):
            self.skipped[_UNSOUND] += 1
            return
        try:
            reply = parse_response(row, None).reply
        except Crash:
            self.skipped["the row has no readable answer"] += 1
        else:
            source = f"{Path(place.file).name}:{place.line}"
            self._add(AgentExample((row["input"],), reply, source, tuple(history)))

    def _add(self, example: AgentExample) -> None:
        text = canonical.to_json([example.turns, example.history, *_parts(example.reply)])
        if MASK in self.mask(text):
            self.skipped[_ALTERED] += 1
        else:
            self.examples.append(example)


def _last_reply(trial: Trial) -> Reply:
    assert trial.reply is not None
    made = [reply.tool_calls for reply in trial.replies]
    calls = None if None in made else tuple(call for some in made for call in some or ())
    return Reply(trial.reply.output, calls)


def _parts(reply: Reply) -> Iterator[Json]:
    """All that a case could be made from. What tools returned is not."""
    yield reply.output
    yield [[call.name, call.args] for call in reply.tool_calls or ()]


def _is_whole(record: CaseRecord, turns: Sequence[Json]) -> bool:
    bare = Case(record.suite, record.id, tuple(turns), {}, record.place)
    return canonical.digest(bare.identity) == record.input_id


def _kind_tags(tags: Iterable[str]) -> tuple[str, ...]:
    return tuple(tag for tag in tags if parse_kind_tag(tag))
