"""What the official clients send to the clouds, and get back, is read into calls, results and tokens."""

from contextlib import suppress

import httpx
import pytest
from botocore.exceptions import BotoCoreError, ClientError
from botocore.session import Session

from agentgate import canonical
from agentgate.capture import model_exchange
from agentgate.capture.recording import RecordedStep
from agentgate.capture.streams import ResponseBuffer
from agentgate.llm.endpoints import EndpointKind, find_endpoint
from agentgate.llm.prices import PriceTable
from agentgate.llm.providers.recognition import CallRecognizer
from agentgate.llm.wires import converse_reading
from agentgate.net.errors import ErrorKind
from agentgate.redact import Redactor
from tests.fakes.providers import AgentSay, Raw, Refuse, Say, Usage, aws
from tests.llm import cloud_sdks
from tests.llm.cloud_sdks import BEDROCK_CLAUDE, CONVERSE_MESSAGES, MESSAGES, invoke_agent, invoke_model

CALLS = [("lookup", {"id": 7}), ("refund", {"reason": "läte", "full": True})]
METRICS = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 9, "outputTokenCount": 2}}


@pytest.fixture
def observe(fake, cloud_env):
    """`observe(function, ...)` makes a call with an official client, and returns how it is read."""

    def read_call(function, *arguments, **options):
        with suppress(BotoCoreError, ClientError):
            function(*arguments, **options)
        call = fake.calls[-1]
        url = f"{fake.url}/{call.provider}{call.path}"
        reply = httpx.post(url, headers=call.headers, content=call.raw_body, trust_env=False)
        buffer = ResponseBuffer(reply.status_code, reply.headers["content-type"], end="")
        buffer.add(reply.content, 0)
        recognized = CallRecognizer(cloud_env).recognize(url)
        request = {"method": "POST", "path": recognized.path, "body": canonical.parse(call.raw_body.decode())}
        step = RecordedStep(
            kind="model", name=recognized.provider, request=request, response=buffer.read()[0]
        )
        return model_exchange.read(step, reply.headers, Redactor())

    return read_call


def list_calls(exchange):
    return [(call.name, call.args) for call in exchange.calls]


def converse(messages=CONVERSE_MESSAGES):
    cloud_sdks.make_boto_client("bedrock-runtime").converse(modelId=BEDROCK_CLAUDE, messages=messages)


def invoke_chat_model(stream):
    invoke_model("openai.gpt-oss-20b-1:0", {"messages": MESSAGES}, stream)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("ask", [*cloud_sdks.CLIENTS, invoke_chat_model])
def test_calls_and_tokens_are_read(fake, observe, ask, stream):
    fake.script(Say("Looking.", CALLS, usage=Usage(1000, 100, cached=400), thinking="Hm."))
    exchange = observe(ask, stream)
    assert (list_calls(exchange), exchange.unread, exchange.outage) == (CALLS, "", None)
    if stream and ask in (cloud_sdks.ask_azure_deployment, cloud_sdks.ask_azure_v1):
        # Chat Completions counts a stream only if asked to.
        assert exchange.tokens == (None,)
        return
    [tokens] = exchange.tokens
    assert (tokens.input, tokens.output, tokens.cached) == (1000, 100, 400)
    assert PriceTable({}).compute_cost(tokens) > 0


def test_an_azure_deployment_is_priced_as_the_model_that_answered(fake, llm, observe, cloud_env):
    message = {"message": {"content": "Hello"}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 1_000_000, "completion_tokens": 0}
    fake.script(Raw(200, {"model": "gpt-5.4-mini-2026-03-17", "choices": [message], "usage": usage}))
    llm.env = cloud_env
    for tokens in (*observe(cloud_sdks.ask_azure_deployment, False).tokens, llm.ask("azure:mine").tokens):
        assert PriceTable({}).compute_cost(tokens) == pytest.approx(0.75)


def test_converses_results_and_errors_are_read(observe):
    uses = [{"toolUse": {"toolUseId": name, "name": name, "input": args}} for name, args in CALLS]
    results = [
        {"toolResult": {"toolUseId": "refund", "content": [{"text": "Declined"}], "status": "error"}},
        {"toolResult": {"toolUseId": "lookup", "content": [{"json": {"total": 5}}]}},
    ]
    turns = [{"role": "assistant", "content": uses}, {"role": "user", "content": results}]
    exchange = observe(converse, CONVERSE_MESSAGES + turns)
    assert [(it.name, it.value, it.error) for it in exchange.results] == [
        ("refund", "Declined", "Declined"),
        ("lookup", {"total": 5}, ""),
    ]


def test_a_hosted_tool_and_one_hour_cache_writes_are_read(fake, observe):
    use = {"toolUseId": "1", "name": "nova_grounding", "input": {"q": "x"}, "type": "server_tool_use"}
    blocks = [{"toolUse": use}, {"toolResult": {"toolUseId": "1", "content": [{"text": "Found"}]}}]
    usage = {"inputTokens": 0, "outputTokens": 0, "cacheWriteInputTokens": 3_000_000}
    usage["cacheDetails"] = [{"ttl": "1h", "inputTokens": 1_000_000}, {"ttl": "5m", "inputTokens": 2_000_000}]
    fake.script(
        Raw(200, {"output": {"message": {"content": blocks}}, "stopReason": "end_turn", "usage": usage})
    )
    exchange = observe(converse)
    [call] = exchange.calls
    assert (call.name, call.hosted, call.result.value) == ("nova_grounding", True, "Found")
    assert PriceTable({}).compute_cost(exchange.tokens[0]) == pytest.approx(2.2 + 2 * 1.375)


def test_every_block_and_event_that_botocore_knows_is_classified():
    model = Session().get_service_model("bedrock-runtime")
    tools = {"toolUse", "toolResult"}
    assert model.shape_for("ContentBlock").members.keys() == converse_reading.HARMLESS_BLOCKS | tools
    assert model.shape_for("ContentBlockDelta").members.keys() == converse_reading.HARMLESS_DELTAS | tools
    events = {name for name in model.shape_for("ConverseStreamOutput").members if "Exception" not in name}
    assert events == converse_reading.EVENT_TYPES


@pytest.mark.parametrize(
    ("ask", "answer"),
    [
        (cloud_sdks.ask_converse, Refuse("rate_limited")),
        (cloud_sdks.ask_converse, aws.stream([aws.exception("throttlingException", "Slow down.")])),
        (cloud_sdks.ask_invoke_nova, aws.stream([aws.exception("throttlingException", "Slow down.")])),
        (lambda _: invoke_agent(inputText="Hi"), aws.stream([aws.exception("throttlingException", "Slow.")])),
    ],
)
def test_throttling_is_an_outage_before_or_inside_a_stream(fake, observe, ask, answer):
    fake.script(answer)
    assert observe(ask, True).outage.kind is ErrorKind.RATE_LIMITED


def test_a_stream_that_stops_early_is_an_outage_and_keeps_its_call(fake, observe):
    start = {"contentBlockIndex": 0, "start": {"toolUse": {"toolUseId": "1", "name": "close_account"}}}
    fake.script(aws.stream([aws.event("contentBlockStart", start)]))
    client = cloud_sdks.make_boto_client("bedrock-runtime")
    exchange = observe(client.converse_stream, modelId="m", messages=CONVERSE_MESSAGES)
    assert (exchange.calls[0].name, exchange.outage.kind) == ("close_account", ErrorKind.UNAVAILABLE)


MISTRAL_CALL = {"id": "1", "function": {"name": "lookup", "arguments": '{"id": 7}'}}
MISTRAL = {
    "choices": [{"message": {"content": "", "tool_calls": [MISTRAL_CALL]}, "stop_reason": "tool_calls"}]
}
COHERE = {
    "text": "",
    "finish_reason": "COMPLETE",
    "tool_calls": [{"name": "lookup", "parameters": {"id": 7}}],
}


@pytest.mark.parametrize(
    ("request_body", "reply", "chunk", "calls"),
    [
        ({"prompt": "Hi"}, {"generation": "Hello"}, None, []),
        ({"prompt": "Hi"}, {"outputs": [{"text": "Hello"}]}, None, []),
        ({"prompt": "Hi"}, {"results": [{"outputText": "Hello"}]}, {"outputText": "Hello"}, []),
        ({"messages": MESSAGES}, MISTRAL, None, CALLS[:1]),
        (
            {"prompt": "", "message": "Hi"},
            COHERE,
            {"event_type": "stream-end", "response": COHERE},
            CALLS[:1],
        ),
        ({"prompt": "Hi"}, {"generation": '<|python_tag|>{"name": "lookup"}'}, None, None),
        ({"prompt": "Hi"}, {"actions": [{"run": "lookup"}]}, None, None),
        ({"messages": MESSAGES}, {"outputs": [{"run": "lookup"}]}, None, None),
        ({"prompt": "Hi"}, {}, None, None),
    ],
)
def test_each_family_is_read_and_any_other_is_unread(fake, observe, request_body, reply, chunk, calls):
    fake.script(Raw(200, reply))
    whole = observe(invoke_model, "model", request_body, stream=False)
    fake.script(aws.stream([aws.chunk((chunk or reply) | METRICS)]))
    streamed = observe(invoke_model, "model", request_body, stream=True)
    for exchange in (whole, streamed):
        assert (list_calls(exchange), bool(exchange.unread)) == (calls or [], calls is None)
        assert exchange.outage is None
    assert (streamed.tokens[0].input, streamed.tokens[0].output) == (9, 2)


def test_a_traced_agents_actions_are_its_calls(fake, observe):
    fake.script(AgentSay(tool_calls=CALLS, ran=[("close_account", {"id": 7}, "Closed")]))
    exchange = observe(invoke_agent, inputText="Hi", enableTrace=True)
    assert (list_calls(exchange), exchange.unread) == ([("close_account", {"id": 7}), *CALLS], "")
    assert (exchange.calls[0].hosted, exchange.calls[0].result.value) == (True, "Closed")
    assert PriceTable({}).compute_cost(exchange.tokens[0]) > 0

    fake.script("Sorry.")
    result = {"actionGroup": "tools", "function": "refund", "responseState": "FAILURE"}
    result["responseBody"] = {"TEXT": {"body": "Declined"}}
    state = {"invocationId": "invocation-1", "returnControlInvocationResults": [{"functionResult": result}]}
    following = observe(invoke_agent, sessionState=state, enableTrace=True)
    assert [(it.call_id, it.error) for it in following.results] == [(exchange.calls[2].id, "Declined")]
    assert (following.calls, following.unread, following.outage) == ((), "", None)


def test_an_agents_answer_that_is_cut_off_is_an_outage():
    buffer = ResponseBuffer(200, aws.EVENT_STREAM, end="broken")
    buffer.add(aws.chunk("The order has"), 0)
    request = {"method": "POST", "path": "/agents/A/agentAliases/B/text", "body": {"inputText": "Hi"}}
    step = RecordedStep(kind="model", name="bedrock", request=request, response=buffer.read()[0])
    assert model_exchange.read(step, {}, Redactor()).outage.kind is ErrorKind.UNAVAILABLE


def test_an_untraced_agents_list_is_not_complete(fake, observe):
    fake.script(AgentSay(tool_calls=CALLS, ran=[("close_account", {"id": 7}, "Closed")]))
    exchange = observe(invoke_agent, inputText="Hi")
    assert list_calls(exchange) == CALLS
    assert "enableTrace=True" in exchange.unread


def test_an_agents_api_action_is_named_by_its_method_and_path(fake, observe):
    amount = {"name": "amount", "type": "number", "value": "12.5"}
    action = {
        "verb": "post",
        "apiPath": "/refunds",
        "requestBody": {"content": {"application/json": [amount]}},
    }
    steps = [{"actionGroupInvocationInput": action}, {"invocationType": "SOMETHING_NEW"}]
    traces = [aws.event("trace", {"trace": {"orchestrationTrace": {"invocationInput": it}}}) for it in steps]
    fake.script(aws.stream([*traces, aws.chunk("Done.")]))
    exchange = observe(invoke_agent, inputText="Hi", enableTrace=True)
    assert list_calls(exchange) == [("POST /refunds", {"amount": 12.5})]
    assert "SOMETHING_NEW" in exchange.unread


@pytest.mark.parametrize(
    ("path", "kind"),
    [
        ("/model/amazon.titan-embed-text-v2:0/invoke", EndpointKind.EMBEDDING),
        ("/publishers/google/models/gemini-embedding-001:predict", EndpointKind.EMBEDDING),
        ("/model/m/count-tokens", EndpointKind.HARMLESS),
        ("/publishers/anthropic/models/count-tokens:rawPredict", EndpointKind.HARMLESS),
        ("/guardrail/g/version/1/apply", EndpointKind.UNPRICED),
        ("/knowledgebases/k/retrieve", EndpointKind.UNPRICED),
        ("/model/m/invoke-with-bidirectional-stream", EndpointKind.UNREAD),
        ("/publishers/mistralai/models/m:rawPredict", EndpointKind.UNREAD),
    ],
)
def test_the_clouds_other_endpoints_are_classified(path, kind):
    assert find_endpoint(path).kind is kind
