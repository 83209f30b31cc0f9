"""Fuzz targets: the properties that each hand-written parser must have, whatever bytes it gets.

A target tolerates only the errors that the parser's callers handle. `python -m tests.fuzz` searches for
inputs that break one. The test suite runs only the seeds.
"""

import csv
import gzip
import hashlib
import io
import json
import math
import re
import tempfile
import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import openpyxl

from agentgate import canonical
from agentgate.agents import body_template, envelope, reply_paths
from agentgate.agents.base import AgentRequest, Crash, Outage
from agentgate.agents.reply_paths import ReplyPaths
from agentgate.audit import archive, chain, minisign
from agentgate.capture import model_exchange, spans, streams
from agentgate.capture.recording import RecordedStep
from agentgate.checks.judging.prompt import JudgeInput, JudgePrompt, UnreadableVerdict
from agentgate.checks.loader import CheckLoader
from agentgate.config import placeholders as filling
from agentgate.datasets.case_files import read_case_rows
from agentgate.datasets.cases import CaseBuilder
from agentgate.datasets.columns import ColumnMapping
from agentgate.datasets.formats.delimited import read_delimited
from agentgate.datasets.weak_cases import find_weak_cases
from agentgate.errors import Place, UsageError
from agentgate.files.dotenv import read_dotenv
from agentgate.files.folder import Folder
from agentgate.files.yaml import parse_yaml
from agentgate.github.approvals import parse_approval_command
from agentgate.github.workflow import escape_workflow_commands
from agentgate.numerals import find_numbers
from agentgate.records import patterns
from agentgate.records.case import Case
from agentgate.records.field_paths import compile_json_path, find_values, is_json_path, split_path
from agentgate.redact import Redactor
from agentgate.scaffold.templates import format_yaml_scalar
from tests.fakes.github.runner import parse_commands

HERE = Place("fuzz")
DOCUMENT = {"a": [{"b": 1, "c": "x"}, {"b": None}, [2.5]], "output": {"a/b": True, "": "é"}}
TARGETS = {}
_SCRATCH = cache(tempfile.TemporaryDirectory)


def target(*seeds):
    def register(function):
        TARGETS[function.__name__] = (
            function,
            [seed if isinstance(seed, bytes) else seed.encode() for seed in seeds],
        )
        return function

    return register


def decode_lossily(data):
    return data.decode(errors="replace")


def write_scratch_file(name, data):
    folder = Path(_SCRATCH().name)
    (folder / name).write_bytes(data)
    return folder


def capture_stream(kind, chunks):
    capture = streams.ResponseBuffer(200, kind, end="")
    for chunk in filter(None, chunks):
        capture.add(chunk, 0)
    return capture.read()[0]


def format_sse(*events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)


_DELTA = {"content": "a", "tool_calls": [{"index": 0, "function": {"name": "f", "arguments": "{}"}}]}
_CALLS = [
    ("openai", "/v1/chat/completions", streams.SSE),
    ("openai", "/v1/responses", streams.SSE),
    ("anthropic", "/v1/messages", streams.SSE),
    ("gemini", "/v1beta/models/m:streamGenerateContent", streams.SSE),
    ("ollama", "/api/chat", streams.NDJSON),
]


@target(
    format_sse({"choices": [{"delta": _DELTA, "finish_reason": "stop"}], "usage": {"prompt_tokens": 1}}),
    format_sse({"type": "response.completed", "response": {"status": "completed", "output": []}}),
    format_sse(
        {"type": "message_start", "message": {"usage": {"input_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "a"}},
        {"type": "message_stop"},
    ),
    format_sse({"candidates": [{"content": {"parts": [{"text": "a"}]}, "finishReason": "STOP"}]}),
    format_sse({"error": {"type": "overloaded_error", "message": "busy", "details": [{"retryDelay": "3s"}]}}),
    'event: x\r\ndata: {"a":\r\ndata: 1}\r\n\r\n: ping\n\ndata: [DONE]\n\n',
    '{"message":{"content":"a"},"done":false}\n{"done":true,"eval_count":1,"prompt_eval_count":1}\n',
)
def event_streams(data):
    """Where the chunks break makes no difference, and a replayed stream reads as the recorded one did."""
    for name, path, kind in _CALLS:
        response = capture_stream(kind, [data])
        assert capture_stream(kind, [data[: len(data) // 3], data[len(data) // 3 :]]) == response
        assert capture_stream(kind, streams.pieces(response)) == response
        step = RecordedStep(
            kind="model", name=name, request={"path": path, "body": {"model": "m"}}, response=response
        )
        model_exchange.read(step, {}, Redactor(()))


@target(
    "output.a[0].b",
    "/output/a~1b",
    "a[-1][0]",
    "$.a[?@.b == 1].c",
    "$..b",
    "$.a[1:3]",
    "$.a[?match(@.c,'x')]",
)
def field_paths(data):
    """A path that loads can be followed."""
    path = decode_lossily(data)
    try:
        (compile_json_path if is_json_path(path) else split_path)(path)
    except ValueError:
        return
    with suppress(TimeoutError, Outage):
        find_values(DOCUMENT, path)
        reply_paths.extract_envelope(DOCUMENT, ReplyPaths(output=(path,), tool_calls=(path,)))


@target(r"(?i)^refund(ed)? \$\d{1,3}[a-z-]+$", r"(?:a|b)*?(?=c)\b[^\]]{2,}")
def regexes(data):
    """A pattern that validation accepts without compiling it does compile."""
    pattern = decode_lossily(data)
    if patterns._SIMPLE_SYNTAX.fullmatch(pattern):
        patterns.compile_pattern(pattern)


@target(
    "/agentgate approve 0123abc", "/agentgate  accept\t0123ABCdef \r\nThanks", "> /agentgate approve 0123abc"
)
def approvals(data):
    """A command is the three words of the first line, and nothing after that line changes it."""
    body = decode_lossily(data)
    if command := parse_approval_command(body):
        first, verb, commit = body.partition("\n")[0].split()
        assert (first, verb) == ("/agentgate", "accept" if command.accepts else "approve")
        assert body.startswith(first) and commit.lower() == command.commit and 7 <= len(commit) <= 40
    assert parse_approval_command(f"{body}\n/agentgate accept 0123abc") == command


@target("::error::x\n  ::add-mask::y\r##[group]z", "\u200b:\u200b:stop-commands::a")
def workflow_commands(data):
    assert parse_commands(escape_workflow_commands(decode_lossily(data))) == []


def load_cases(name, data):
    folder = Folder(write_scratch_file(name, data))
    with suppress(UsageError):
        builder = CaseBuilder("main", [], CheckLoader(folder), has_contract=False)
        find_weak_cases(builder.build_cases(read_case_rows(name, folder, HERE), HERE))


@target(
    'id,input,expected,tags\r\n1,"a ""b""",c,"x;y"\r\n',
    "sep=;\ninput;checks;known_failure\na;contains: b;no\nc;[{regex: d}];\n",
    'input\ttools\tnumber\thistory\na\t{calls: [f]}\t{min: 1}\t[{"role":"user","content":"h"}]\n',
    "Title\n\ninput, __expected, context.a, is_json, one_of\na, similar(0.8):b, c, yes, [d]\n",
)
def delimited_files(data):
    load_cases("cases.csv", data)


@target("a\0b", 'say "hi", twice\0two\nlines')
def delimited_cells(data):
    """What the standard writer saves is read back."""
    said, wanted = (f"<{part}>" for part in decode_lossily(data).replace("\r", "").partition("\0")[::2])
    if "\0" not in wanted:
        csv.writer(file := io.StringIO()).writerows([["input", "expected"], [said, wanted]])
        with suppress(UsageError):
            [(row, _)] = read_delimited(file.getvalue(), "cases.csv", ColumnMapping(None, HERE))
            assert (row["input"], row["expected"]) == (said, wanted)


@target(
    '{"input":"a","expected":1}\n{"input":{"b":[]},"checks":[{"number":{"min":1},"field":"a.b"}]}\n',
    '{"name":"x","cases":[\n{"conversation":[{"input":"a","expected":"b"}]},\n{"input":"c","expected":null}]}',
    '[{"input":"a","checks":[{"tools":{"calls":[{"name":"f","args":{"a":{"$min":1}}}]}},{"fuzzy":"b"}]}]',
)
def json_files(data):
    load_cases("cases.json", data)


@target(
    "- &a {input: a, expected: 1.10}\n- <<: *a\n  id: b\n  checks: [{regex: '{{expected}}', turn: -1}]\n",
    "cases:\n- input: |\n    a\n  checks:\n  - rubric: [{auto_check: {contains: !!str 0x1f}, weight: 2}]\n"
    "- {input: b, checks: [{json_schema: {type: object}}, {number: 1e3, tolerance: 1}]}\n",
)
def yaml_files(data):
    load_cases("cases.yaml", data)


def build_workbook_parts():
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in (["input", "expected", "tags"], ["a", 1.5, "x"], ["b", True]):
        book.active.append(row)
    book.active.merge_cells("C2:C3")
    book.save(file)
    with zipfile.ZipFile(file) as parts:
        return {name: parts.read(name) for name in parts.namelist()}


_WORKBOOK, _SHEET = build_workbook_parts(), "xl/worksheets/sheet1.xml"


@target(_WORKBOOK[_SHEET], _WORKBOOK[_SHEET].replace(b"<v>1.5", b"<f>1+1</f><v>2"))
def workbooks(data):
    load_cases("cases.xlsx", bytes(archive.pack_archive(_WORKBOOK | {_SHEET: data}, "cases.xlsx")))


@target("./agent.sh --fast", "no", "a: b # c", "http://127.0.0.1:80/x", "é\\")
def yaml_scalars(data):
    """What `init` writes reads back as it was typed."""
    if text := decode_lossily(data):
        written = format_yaml_scalar(text)
        read = parse_yaml(f"a: {written}\nb: [{written}]\n", "fuzz")
        assert (read["a"], read["b"]) == (text, [text])


@target("${A} $${B} ${C:-d}", "{{expected}} {{ expected.a.b }}", "{{input.a.0}} {{messages}} {{history}}")
def placeholders(data):
    """A value goes in as it is, and placeholders inside it are not expanded."""
    text = decode_lossily(data)
    with suppress(UsageError):
        assert filling.expand_variables("${A}", {"A": text or "a"}, HERE) == (text or "a")
        filling.expand_variables({"url": text}, {"A": "${A}"}, HERE)
    assert re.fullmatch(
        filling.fill_check({"regex": "^{{expected}}"}, filling.CaseValues(HERE, text))["regex"], text
    )
    with suppress(UsageError):
        filling.fill_check({"regex": text, "args": [text]}, filling.CaseValues(HERE, {"a": {"b": 1}}))
    try:
        template = body_template.validate_placeholders([text])
    except ValueError:
        return
    request = AgentRequest(Case("s", "c", (DOCUMENT,), {}, HERE), "id")
    with suppress(Outage, Crash):
        canonical.to_json(body_template.fill_body(template, request, {"session": DOCUMENT, "token": "t"}))


@target("-$1,234.50 and 3-5, .5e3", "−7 ٣")
def numerals(data):
    assert all(map(math.isfinite, find_numbers(decode_lossily(data))))


@target(
    '{"output":"a","tool_calls":[{"name":"f","arguments":"{}"},{"function":{"name":"g"}}],"model":"m",'
    '"usage":{"input_tokens":1,"output_tokens":2,"cache_read_input_tokens":1},"cost_usd":0.1}'
)
def replies(data):
    envelope.parse_partial_response(data)
    try:
        value = canonical.parse(decode_lossily(data))
    except ValueError:
        return
    with suppress(Crash):
        envelope.parse_response(value, 1)


@target('<think>a</think>\n```json\n{"reason":"b","score":0.5}\n```', '{"criterion_1":{"score":1}}')
def judgements(data):
    with suppress(UnreadableVerdict):
        [(score, _)] = JudgePrompt(["Good."], JudgeInput([], "a reply")).read(decode_lossily(data))
        assert 0 <= score <= 1


_ATTRIBUTES = {
    "gen_ai.operation.name": {"stringValue": "execute_tool"},
    "gen_ai.tool.name": {"stringValue": "f"},
    "gen_ai.tool.call.arguments": {"kvlistValue": {"values": [{"key": "a", "value": {"intValue": "1"}}]}},
}
_SPAN = {"spanId": "01", "startTimeUnixNano": "1", "endTimeUnixNano": "2", "status": {"code": 2}}
_SPAN["attributes"] = [{"key": key, "value": value} for key, value in _ATTRIBUTES.items()]


@target(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [_SPAN]}]}]}))
def otlp_spans(data):
    try:
        found = spans.decode(data, "application/json", "")
    except ValueError:
        return
    spans.is_whole(found), spans.list_model_spans(found), spans.list_tool_runs(found)


@target("export A=b # c\nB=\"d\\ne\"\r\nC='f'\n")
def env_files(data):
    with suppress(UsageError):
        assert all(name and "=" not in name for name in read_dotenv(write_scratch_file(".env", data)))


_KEY = minisign.SecretKey(bytes(8), bytes(32))
_SIGNED = _KEY.sign(b"manifest", "comment")


@target(_SIGNED.decode(), _KEY.encode().decode(), _KEY.public.encode().decode())
def signatures(data):
    """Only the exact signature that was made verifies."""
    with suppress(UsageError):
        minisign.PublicKey.read(decode_lossily(data), HERE)
    with suppress(UsageError):
        minisign.SecretKey.read(decode_lossily(data), HERE, lambda: "")
    with suppress(chain.IntegrityError):
        _KEY.public.verify(b"manifest", data, HERE)
        assert data == _SIGNED


_MEMBERS = {"manifest.json": b"{}", "audit/a.jsonl": b"a"}


@target(
    bytes(archive.pack_archive(_MEMBERS, "a.zip")),
    gzip.decompress(bytes(archive.pack_archive(_MEMBERS, "a.tgz")))[:2048],
)
def bundles(data):
    packed = data if data.startswith(b"PK") else gzip.compress(data + bytes(1024), 1)
    with (
        suppress(chain.IntegrityError),
        archive.open_archive(write_scratch_file("bundle", packed) / "bundle") as members,
    ):
        for member in members:
            if member.open:
                member.open().read(1024)


@target(re.sub(rb',"hash":"\w+"}', b"", chain.LogTail().extended([{"type": "run", "a": 1}]).volume))
def audit_logs(data):
    """Each line gets a fresh hash. Otherwise every mutation would fail at the hash check."""
    lines = [
        b'%s,"hash":"%s"}' % (line, hashlib.sha256(line).hexdigest().encode()) for line in data.splitlines()
    ]
    with suppress(UsageError):
        chain.verify_chain([("audit", lines)])
