"""Images and PDFs reach every type of agent and the judge, in forms that the providers' SDKs define."""

import base64
import json
import shutil
import sys

import pytest
from pydantic import TypeAdapter

from agentgate.datasets.project import load_project
from agentgate.llm.content import attach_files
from agentgate.llm.types import Prompt
from agentgate.llm.wires.responses import ResponsesFormat
from tests.agents.servers.test_protocols import APPS
from tests.agents.support import outcomes
from tests.llm.cloud_sdks import BEDROCK_CLAUDE, VERTEX_CLAUDE
from tests.models.names import OPENAI, verdict
from tests.oracles import need_clients
from tests.ports import free_port

PNG = b"\x89PNG\r\n\x1a\n a receipt"
PDF = b"%PDF-1.7 an invoice"
PNG_DATA, PDF_DATA = (base64.b64encode(data).decode() for data in (PNG, PDF))
FILES = ["files/receipt.jpg", "files/invoice.pdf"]
SEEN = f"receipt.jpg image/png {PNG_DATA} invoice.pdf application/pdf {PDF_DATA}"
CASE = {"id": "paid", "input": "Is it paid?", "attachments": FILES, "expected": SEEN}
FUNCTION = """
import base64

def answer(text, trial):
    assert all(it.path.read_bytes() == base64.b64decode(it.data) for it in trial.attachments)
    return " ".join(f"{it.name} {it.media_type} {it['data']}" for it in trial.attachments)
"""
COMMAND = """
import base64, json, os

for it in json.loads(os.environ["AGENTGATE_ATTACHMENTS"]):
    print(it["name"], it["media_type"], base64.b64encode(open(it["path"], "rb").read()).decode(), end=" ")
"""
NODE = """
export const answer = (text, { trial }) =>
  trial.attachments.map((it) => `${it.name} ${it.media_type} ${it.data}`).join(" ");
"""


@pytest.fixture(autouse=True)
def files(project):
    """The image's name says JPEG, and its content PNG."""
    project.write(FILES[0], PNG)
    project.write(FILES[1], PDF)


def test_functions_commands_and_servers_get_the_files(project, serve):
    def describe(request):
        files = request.body.get("files") or request.body["attachments"]
        return {"output": " ".join(f"{it['name']} {it['media_type']} {it['data']}" for it in files)}

    project.write("agent.py", FUNCTION)
    project.write("command.py", COMMAND)
    project.write("agent.mjs", NODE)
    server = serve(describe)
    agents = {
        "python": {"type": "python", "function": "agent:answer"},
        "command": {"type": "command", "command": [sys.executable, "command.py"]},
        "http": server.settings,
        "template": server.settings | {"body": {"q": "{{input}}", "files": "{{attachments}}"}},
    }
    if shutil.which("node"):
        agents["node"] = {"type": "node", "module": "agent.mjs:answer"}
    case = {"input": "Is it paid?", "attachments": FILES, "checks": [{"equals": SEEN, "trim": True}]}
    project.config(suites=[{"name": it, "agent": agents[it], "cases": [case | {"id": it}]} for it in agents])
    result = project.run("--runs", "1")
    assert outcomes(project) == {name: ["passed"] for name in agents}, result.text
    assert PDF_DATA not in json.dumps([case["input"] for case in project.stored()["cases"]])


def check_openai(body):
    from openai.types.chat import ChatCompletionContentPartParam

    parts = body["messages"][-1]["content"]
    assert TypeAdapter(list[ChatCompletionContentPartParam]).validate_python(parts) == parts


def check_anthropic(body):
    from anthropic.types import DocumentBlockParam, ImageBlockParam

    _, image, document = body["messages"][-1]["content"]
    assert TypeAdapter(tuple[ImageBlockParam, DocumentBlockParam]).validate_python((image, document)) == (
        image,
        document,
    )


def check_gemini(body):
    from google.genai.types import Content

    _, *parts = Content.model_validate_json(json.dumps(body["contents"][-1])).parts
    assert [(it.inline_data.mime_type, it.inline_data.data) for it in parts] == [
        ("image/png", PNG),
        ("application/pdf", PDF),
    ]


def check_bedrock(body):
    from botocore.session import Session
    from botocore.validate import validate_parameters

    shape = Session().get_service_model("bedrock-runtime").shape_for("Message")
    validate_parameters(body["messages"][-1], shape)
    _, image, document = body["messages"][-1]["content"]
    assert image["image"]["format"] in shape.members["content"].member.members["image"].members["format"].enum
    assert document["document"]["name"].replace("-", "").isalnum()


CHECKS_BY_MODEL = {
    OPENAI: check_openai,
    "azure:gpt-6-luna": check_openai,
    "anthropic:claude-haiku-4-5": check_anthropic,
    f"vertex:{VERTEX_CLAUDE}": check_anthropic,
    "gemini:gemini-2.5-flash": check_gemini,
    f"bedrock:{BEDROCK_CLAUDE}": check_bedrock,
}


@pytest.mark.parametrize("model", CHECKS_BY_MODEL)
def test_a_prompt_agent_and_its_judge_get_them_in_the_providers_format(project, fake, model):
    fake.answer = lambda call: verdict(1) if "Grade the reply" in call.text else "It is paid."
    project.config(
        [CASE | {"checks": [{"grounded": True}]}], agent={"type": "prompt", "model": model}, judge=model
    )
    result = project.run("--runs", "1", **fake.cloud_env)
    assert (result.code, len(fake.calls)) == (0, 2), result.text
    for call in fake.calls:
        assert PNG_DATA in str(call.body)
        assert PDF_DATA in str(call.body)
        CHECKS_BY_MODEL[model](call.body)


def test_the_responses_api_gets_them_in_its_format(project):
    from openai.types.responses import ResponseInputContentParam

    project.config([CASE])
    [case] = load_project(project / "agentgate.yaml", {}).cases
    message = attach_files({"role": "user", "content": "Paid?"}, case.attachments)
    parts = ResponsesFormat().build_request("gpt-4o", Prompt([message])).body["input"][-1]["content"]
    assert [part["type"] for part in parts] == ["input_text", "input_image", "input_file"]
    assert TypeAdapter(list[ResponseInputContentParam]).validate_python(parts) == parts


def test_they_pass_through_the_protocols_of_a_real_framework_and_stay_with_the_first_turn(project, fake):
    shutil.copytree(APPS, project.folder, dirs_exist_ok=True)
    start = [need_clients(), "on_pydantic_ai.py"]
    agents = {
        api: {"type": "http", "api": api, "url": f"http://127.0.0.1:{free_port()}/{api}", "start": start}
        for api in ("ag-ui", "ai-sdk")
    }
    agents["openai"] = {
        "type": "http",
        "api": "openai",
        "url": fake.custom_url + "/chat/completions",
        "model": "m",
    }
    agents["prompt"] = {"type": "prompt", "model": OPENAI}
    case = {"conversation": [{"input": "Paid?"}, {"input": "Sure?"}], "attachments": FILES, "expected": "ok"}
    project.config(suites=[{"name": it, "agent": agents[it], "cases": [case | {"id": it}]} for it in agents])
    result = project.run("--runs", "1")
    assert (result.code, len(fake.calls)) == (0, 8), result.text
    for call in fake.calls:
        first, *later = map(str, call.body["messages"])
        assert (PNG_DATA in first, PDF_DATA in first, "base64" in str(later)) == (True, True, False)


def test_changing_a_file_edits_its_case_and_leaving_it_reuses_the_tape(project, fake):
    fake.answer = lambda call: verdict(1) if call.schema else "ok"
    cases = [{"input": "Paid?", "attachments": file, "checks": [{"judge": "It is right."}]} for file in FILES]
    project.config(
        cases, agent={"type": "prompt", "model": OPENAI}, judge=OPENAI, reuse={"hosts": ["127.0.0.1"]}
    )
    project.baseline()
    # The two cases differ only in their files, so neither may be given the other's verdict.
    assert len([call for call in fake.calls if call.schema]) == 2
    fake.calls.clear()
    project.write(FILES[0], PNG + b" and more")
    result = project.run()
    assert [case["change"] for case in result.cases.values()] == ["edited", "unchanged"]
    assert PDF_DATA not in str([call.body for call in fake.calls])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def answer(text): return 'ok'", "has no `trial` parameter"),
        ("def answer(text, trial): trial.attachments[0].path.write_text('x')", "changed during the run"),
    ],
)
def test_files_that_do_not_arrive_as_they_were_are_never_graded(project, source, message):
    project.write("agent.py", source)
    project.config([CASE | {"id": name} for name in "ab"], concurrency=1)
    result = project.run("--runs", "1")
    assert result.cases["b"]["trials"] == 0
    assert result.code != 0
    assert message in result.out


@pytest.mark.parametrize(
    ("attachments", "top", "message"),
    [
        (["files/receipt.png"], {}, "there is no file"),
        (["agentgate.yaml"], {}, "is not a PNG"),
        (["large.pdf"], {}, "larger than 20 MB"),
        (FILES, {"judge": "ollama:llava"}, "cannot be sent this case's PDF"),
        (FILES, {"agent": {"type": "prompt", "model": "groq:llama"}}, "cannot be sent this case's PDF"),
        (
            FILES,
            {"agent": {"type": "http", "url": "http://127.0.0.1:1/", "body": "{{input}}"}},
            "not be sent",
        ),
    ],
)
def test_a_mistake_is_refused_with_its_place(project, attachments, top, message):
    with project.write("large.pdf", PDF).open("r+b") as file:
        file.truncate(21 * 1024 * 1024)
    project.config([CASE | {"attachments": attachments, "checks": [{"judge": "It is right."}]}], **top)
    result = project.cli("validate")
    assert result.code == 2
    assert "agentgate.yaml:" in result.text
    assert message in result.text
