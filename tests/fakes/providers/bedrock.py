"""A fake of Amazon Bedrock: Converse, InvokeModel for several model families, their streams, and agents."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from urllib.parse import unquote

from tests.fakes.providers import aws, clouds, rules, streams
from tests.fakes.providers.anthropic import Anthropic
from tests.fakes.providers.openai import Compatible
from tests.fakes.providers.rules import require
from tests.fakes.providers.types import Raw, Refuse, Say

_MODEL_PATH = re.compile(r"/model/([^/]+)/(converse|converse-stream|invoke|invoke-with-response-stream)")
_AGENT_PATH = re.compile(r"/agents/([^/]+)/agentAliases/[^/]+/sessions/([^/]+)/text")
_CONVERSE_KEYS = (
    "messages system inferenceConfig toolConfig guardrailConfig additionalModelRequestFields outputConfig"
    " additionalModelResponseFieldPaths requestMetadata performanceConfig serviceTier schemaVersion"
)
_FINISHES = {
    "stop": "end_turn",
    "length": "max_tokens",
    "refused": "content_filtered",
    "bad_tool_call": "malformed_tool_use",
}
_ERRORS = {
    "rate_limited": (429, "ThrottlingException", "Too many requests, please wait before trying again."),
    "unavailable": (503, "ServiceUnavailableException", "Bedrock is unable to process your request."),
    "quota": (429, "ThrottlingException", "Too many tokens per day, please wait before trying again."),
    "auth": (403, "UnrecognizedClientException", "The security token included in the request is invalid."),
    "no_such_model": (400, "ValidationException", "The provided model identifier is invalid."),
    "bad_request": (400, "ValidationException", "Malformed input request."),
}
ACTION_GROUP = "tools"


@dataclass(frozen=True)
class AgentSay(Say):
    """A Bedrock agent's answer. Its `tool_calls` are handed to the caller, as those of a plain `Say` are."""

    ran: Sequence[tuple[str, dict, str]] = ()
    """The `(name, args, result)` of actions that Bedrock ran itself. Only a trace shows them."""


class Bedrock:
    """`call.model` is the model's id, or the agent's."""

    def is_authorized(self, call, tokens):
        return rules.read_bearer_token(call) == clouds.BEDROCK_KEY or aws.has_valid_signature(call)

    def read(self, call):
        path = call.path.partition("?")[0]
        if agent := _AGENT_PATH.fullmatch(path):
            call.model = agent[1]
            _read_agent_request(call)
            return
        found = _MODEL_PATH.fullmatch(path)
        if not found:
            raise Refuse("no_such_model")
        call.model = unquote(found[1])
        if _is_converse_shaped(call):
            _read_converse(call)
        elif "titan-embed" in call.model:
            call.texts = [call.body["inputText"]]
        elif "prompt" in call.body:
            call.messages = [{"role": "user", "content": call.body["prompt"]}]
        else:
            require("anthropic." not in call.model or "stream" not in call.body, "stream: Extra inputs")
            wire, translated = _translate(call)
            clouds.read_as(wire, call, translated)

    def say(self, call, say):
        operation = _get_operation(call)
        if operation == "text":
            return aws.stream(_stream_agent(call, say))
        if _is_converse_shaped(call):
            body = _build_converse_reply(call, say)
            events = list(_stream_converse(body))
        elif "prompt" in call.body:
            body = {"generation": say.text, "stop_reason": say.finish}
            body |= {"prompt_token_count": say.counts.input, "generation_token_count": say.counts.output}
            events = [{"generation": bit, "stop_reason": None} for bit in streams.split_text(say.text)]
            events.append(body | {"generation": ""})
        else:
            wire, translated = _translate(call)
            body = wire.say(translated, say)
            events = streams.list_events(translated, body)
        if operation == "converse-stream":
            return aws.stream(aws.event(name, payload) for event in events for name, payload in event.items())
        if operation == "invoke-with-response-stream":
            return aws.stream(map(aws.chunk, _add_metrics(events, say.counts)))
        return Raw(200, body)

    def vectors(self, call, vectors, tokens):
        return {"embedding": vectors[0], "inputTextTokenCount": tokens}

    def refuse(self, call, refusal):
        status, name, message = _ERRORS[refusal.kind]
        headers = {"x-amzn-errortype": name} | rules.build_retry_header(refusal)
        return Raw(status, {"message": refusal.message or message}, headers)


def _get_operation(call):
    return call.path.partition("?")[0].rpartition("/")[2]


def _is_converse_shaped(call):
    """Amazon's Nova models take and give Converse's shapes through InvokeModel too."""
    return _get_operation(call).startswith("converse") or "amazon.nova" in call.model


def _translate(call):
    if "anthropic." in call.model:
        return Anthropic(), clouds.to_anthropic_call(call, call.model, "bedrock-2023-05-31")
    return Compatible(), replace(call, path="/v1/chat/completions", body=call.body | {"model": call.model})


def _add_metrics(events, counts):
    if counts is None:
        return events
    metrics = {"inputTokenCount": counts.input - counts.cached - counts.cache_written}
    metrics |= {"outputTokenCount": counts.output, "invocationLatency": 1, "firstByteLatency": 1}
    metrics |= {"cacheReadInputTokenCount": counts.cached, "cacheWriteInputTokenCount": counts.cache_written}
    return [*events[:-1], events[-1] | {"amazon-bedrock-invocationMetrics": metrics}]


def _read_converse(call):
    body = call.body
    rules.require_known_keys(body, _CONVERSE_KEYS, "extraneous key [{}] is not permitted")
    require(body["messages"][0]["role"] == "user", "A conversation must start with a user message.")
    for message in body["messages"]:
        blocks = message["content"]
        require(all(block.get("text") != "" for block in blocks), "The text field is blank.")
        results = [block["toolResult"]["content"] for block in blocks if "toolResult" in block]
        for parts in results:
            text = "".join(part["text"] if "text" in part else json.dumps(part["json"]) for part in parts)
            call.messages.append({"role": "tool", "content": text})
        if not results:
            call.messages.append({"role": message["role"], "content": rules.extract_text(blocks)})
    call.system = rules.extract_text(body.get("system"))
    for tool in body.get("toolConfig", {}).get("tools", ()):
        if spec := tool.get("toolSpec"):
            call.tools.append(rules.read_tool(spec | {"parameters": spec["inputSchema"]["json"]}))
    if text_format := body.get("outputConfig", {}).get("textFormat"):
        require("amazon.nova" not in call.model, "This model doesn't support the outputConfig field.")
        call.schema = json.loads(text_format["structure"]["jsonSchema"]["schema"])


def _build_converse_reply(call, say):
    content = []
    if say.thinking:
        content.append({"reasoningContent": {"reasoningText": {"text": say.thinking, "signature": "c2ln"}}})
    if say.text:
        content.append({"text": say.text})
    for number, (name, args) in enumerate(say.calls):
        use = {"toolUseId": f"tooluse_{len(call.messages)}_{number}", "name": name, "input": args}
        content.append({"toolUse": use})
    finish = "tool_use" if say.calls and say.finish == "stop" else _FINISHES[say.finish]
    body = {"output": {"message": {"role": "assistant", "content": content}}, "stopReason": finish}
    if counts := say.counts:
        suffix = "Tokens" if _get_operation(call).startswith("converse") else "TokenCount"
        body["usage"] = {
            "inputTokens": counts.input - counts.cached - counts.cache_written,
            "outputTokens": counts.output,
            "totalTokens": counts.input + counts.output,
            f"cacheReadInput{suffix}": counts.cached,
            f"cacheWriteInput{suffix}": counts.cache_written,
        }
    return body | {"metrics": {"latencyMs": 1}}


def _stream_converse(body):
    yield {"messageStart": {"role": "assistant"}}
    for index, block in enumerate(body["output"]["message"]["content"]):
        at = {"contentBlockIndex": index}
        if use := block.get("toolUse"):
            start = {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}}
            yield {"contentBlockStart": {"start": start, **at}}
            deltas = [{"toolUse": {"input": bit}} for bit in streams.split_text(json.dumps(use["input"]))]
        elif "text" in block:
            deltas = [{"text": bit} for bit in streams.split_text(block["text"])]
        else:
            reasoning = block["reasoningContent"]["reasoningText"]
            deltas = [{"reasoningContent": {key: value}} for key, value in reasoning.items()]
        yield from ({"contentBlockDelta": {"delta": delta, **at}} for delta in deltas)
        yield {"contentBlockStop": at}
    yield {"messageStop": {"stopReason": body["stopReason"]}}
    yield {"metadata": {key: body[key] for key in ("usage", "metrics") if key in body}}


def _read_agent_request(call):
    results = call.body.get("sessionState", {}).get("returnControlInvocationResults", ())
    for result in results:
        text = result["functionResult"]["responseBody"]["TEXT"]["body"]
        call.messages.append({"role": "tool", "content": text})
    if not results:
        call.messages.append({"role": "user", "content": call.body["inputText"]})


def _stream_agent(call, say):
    steps = []
    if counts := say.counts:
        usage = {"inputTokens": counts.input, "outputTokens": counts.output}
        steps.append({"modelInvocationInput": {"traceId": "t", "foundationModel": "amazon.nova-lite-v1:0"}})
        steps.append({"modelInvocationOutput": {"traceId": "t", "metadata": {"usage": usage}}})
    for number, (name, args, result) in enumerate(getattr(say, "ran", ())):
        step = {"traceId": f"t-{number}"}
        steps.append({"invocationInput": step | _describe_action(name, args, "LAMBDA")})
        output = {"type": "ACTION_GROUP", "actionGroupInvocationOutput": {"text": result}}
        steps.append({"observation": step | output})
    steps += [{"invocationInput": _describe_action(name, args, "RETURN_CONTROL")} for name, args in say.calls]
    if not say.calls:
        steps.append({"observation": {"type": "FINISH", "finalResponse": {"text": say.text}}})
    if call.body.get("enableTrace"):
        head = {"agentId": call.model, "sessionId": _AGENT_PATH.match(call.path)[2]}
        yield from (aws.event("trace", head | {"trace": {"orchestrationTrace": step}}) for step in steps)
    if not say.calls:
        yield from map(aws.chunk, streams.split_text(say.text))
        return
    inputs = [
        {"functionInvocationInput": {"actionGroup": ACTION_GROUP, "function": name, **_list_parameters(args)}}
        for name, args in say.calls
    ]
    yield aws.event("returnControl", {"invocationId": "invocation-1", "invocationInputs": inputs})


def _describe_action(name, args, execution):
    action = {"actionGroupName": ACTION_GROUP, "function": name, "executionType": execution}
    return {"invocationType": "ACTION_GROUP", "actionGroupInvocationInput": action | _list_parameters(args)}


def _list_parameters(args):
    """An agent's arguments all travel as text, each with the name of its type."""
    types = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array"}
    parameters = [
        {"name": name, "type": types[type(it)], "value": it if isinstance(it, str) else json.dumps(it)}
        for name, it in args.items()
    ]
    return {"parameters": parameters}
