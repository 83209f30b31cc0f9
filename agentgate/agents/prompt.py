"""The `prompt` agent type: a model with a system prompt, which agentgate calls directly.

The `consensus` type shares `BareModelSettings` and `PromptBuilder`.
"""

import dataclasses
from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, TypeAdapter

from agentgate.agents.base import Agent, AgentRequest, AgentResponse, Crash, Outage, TapeDiverged
from agentgate.agents.settings import AgentContext, AgentSettings
from agentgate.canonical import Json, as_text
from agentgate.errors import MissingSecret, Place
from agentgate.files.folder import Folder
from agentgate.files.validation import validate
from agentgate.files.yaml import parse_yaml
from agentgate.llm.content import join_text_parts
from agentgate.llm.tapes.taping import TapeMaker, TapePlayer
from agentgate.llm.types import Completion, FinishReason, Prompt, ProviderError, ToolSpec
from agentgate.net.errors import ErrorKind
from agentgate.records.case import Case
from agentgate.records.llm_settings import ModelName, Sampling
from agentgate.records.reply import ModelCall, Reply, Usage, format_tool_call, with_token_counts
from agentgate.records.spec import JsonValue, Name, Positive, Text, doc, spec
from agentgate.records.tape import Doubt, NotReusable

_WHY_EMPTY = {FinishReason.LENGTH: " before it ran out of tokens", FinishReason.REFUSED: ": it refused"}


def _normalize_tool(tool: Json) -> Json:
    """Accept OpenAI's and Anthropic's own formats for a tool, so that a team's file needs no rewriting."""
    if not isinstance(tool, dict):
        return tool
    if isinstance(tool.get("function"), dict):
        tool = tool["function"]
    normalized = {}
    for key, value in tool.items():
        if key == "input_schema":
            normalized["parameters"] = value
        elif key not in ("type", "strict"):
            normalized[key] = value
    return normalized


@spec
class ToolDefinition:
    """A tool that a model may ask for."""

    name: Name
    description: Text = ""
    parameters: Annotated[JsonValue, doc("A JSON Schema for the arguments.")] = None


ToolDefinitions = tuple[Annotated[ToolDefinition, BeforeValidator(_normalize_tool)], ...]


@spec
class BareModelSettings(AgentSettings):
    """The settings of an agent that is only a prompt sent to models, with none of the user's code."""

    prompt: Annotated[Name | None, doc("A file with the system prompt.")] = None
    system_messages: Annotated[Literal["add", "replace"], doc("What a case's own do to the prompt.")] = "add"
    sampling: Sampling = dataclasses.field(default_factory=Sampling)
    timeout: Positive = 60

    runs_tools: ClassVar[bool] = False

    @property
    def prompt_file(self) -> str | None:
        return self.prompt

    def read_system_prompt(self, folder: Folder, config_place: Place) -> str:
        """Return the text of the `prompt` file, or "" if there is none. Raises `UsageError`."""
        if not self.prompt:
            return ""
        return folder.read_text(self.prompt, config_place).strip()

    def check_files(self, folder: Folder, config_place: Place) -> None:
        self.read_system_prompt(folder, config_place)
        self.read_tools(folder, config_place)

    def list_files(self) -> list[str]:
        return [self.prompt] if self.prompt else []


@spec
class PromptSettings(BareModelSettings):
    """A model with a system prompt."""

    type: Literal["prompt"]
    model: ModelName
    tools: Annotated[ToolDefinitions, doc("Tools that the model may ask for. None of them is run.")] = ()
    tools_file: Annotated[Name | None, doc("A JSON or YAML file with more of them.")] = None
    output_schema: Annotated[JsonValue, doc("A JSON Schema for the provider's structured output.")] = None

    def build(self, context: AgentContext) -> Agent:
        return PromptAgent(self, context)

    @property
    def reply_schema(self) -> Json:
        return self.output_schema

    @property
    def main_model(self) -> str:
        return self.model

    def with_model(self, model: str) -> Self:
        return dataclasses.replace(self, model=model)

    def list_files(self) -> list[str]:
        return [name for name in (self.prompt, self.tools_file) if name]

    def list_called_models(self) -> list[str]:
        return [self.model]

    def read_tools(self, folder: Folder, config_place: Place) -> list[ToolSpec]:
        tools = self.tools
        if self.tools_file:
            file_name = folder.display_name(self.tools_file)
            document = parse_yaml(folder.read_text(self.tools_file, config_place), file_name)
            tools += validate(TypeAdapter(ToolDefinitions), document, Place(file_name, 1))
        return [ToolSpec(tool.name, tool.description, tool.parameters) for tool in tools]


class PromptBuilder:
    """Builds the prompt for each turn. It reads the system prompt once, and so may raise `UsageError`."""

    def __init__(self, settings: BareModelSettings, folder: Folder, config_place: Place) -> None:
        self._settings = settings
        self._system_prompt = settings.read_system_prompt(folder, config_place)

    def build(self, request: AgentRequest, tools: list[ToolSpec], schema: Json = None) -> Prompt:
        replies = [it.reply.output or _describe_tool_calls(it.reply) for it in request.previous]
        messages = list(map(_convert_message, request.list_chat_messages(replies)))
        system_parts = [as_text(message["content"]) for message in messages if message["role"] == "system"]
        if not system_parts or self._settings.system_messages == "add":
            system_parts.insert(0, self._system_prompt)
        return Prompt(
            messages=[message for message in messages if message["role"] != "system"],
            system="\n\n".join(filter(None, system_parts)),
            tools=tools,
            schema=schema,
            sampling=self._settings.sampling,
            timeout=request.case.timeout or self._settings.timeout,
        )


def _convert_message(message: dict[str, Json]) -> dict[str, Json]:
    """Return a message with just a role and content, as every provider takes it."""
    role = "system" if message["role"] == "developer" else message["role"]
    content = join_text_parts(message.get("content"))
    if role != "user":
        content = as_text(content)
    if role == "assistant" and message.get("tool_calls"):
        content = f"{content}\n[called {as_text(message['tool_calls'])}]".lstrip()
    return {"role": role, "content": content}


def _describe_tool_calls(reply: Reply) -> str:
    """Return text for a turn that had only tool calls, so that every provider gets the same history."""
    return "\n".join(f"[called {format_tool_call(call)}]" for call in reply.tool_calls or ())


class PromptAgent(Agent):
    """Calls the model once a turn. The tools that it asks for are reported, and none of them is run."""

    def __init__(self, settings: PromptSettings, context: AgentContext) -> None:
        self._missing_key: MissingSecret | None = None
        try:
            context.models.require(settings.model)
        except MissingSecret as missing:
            if missing.variable not in context.taped_keys:
                raise
            self._missing_key = missing
        self._settings = settings
        self._redactor = context.redactor
        self._models = context.models
        self._prompt_builder = PromptBuilder(settings, context.folder, context.config_place)
        self._tools = settings.read_tools(context.folder, context.config_place)

    async def call(self, request: AgentRequest) -> AgentResponse:
        prompt = self._prompt_builder.build(request, self._tools, self._settings.output_schema)
        if isinstance(request.taping, TapePlayer):
            completion = self._play(request.taping, request, prompt)
        else:
            completion = await self._ask_model(request.taping, request, prompt)
        calls = tuple(replace(call, batch=len(request.previous) + 1) for call in completion.tool_calls)
        model_call = ModelCall(
            self._settings.model,
            ms=round(completion.latency_ms),
            tokens=completion.tokens,
            request={"body": {"system": prompt.system, "messages": list(prompt.messages)}},
        )
        response = AgentResponse(Reply(completion.text, calls), _measure_usage(completion), (model_call,))
        if completion.finish in (FinishReason.BAD_TOOL_CALL, FinishReason.BAD_FORMAT):
            message = "the model wrote a tool call or JSON that its provider could not read"
            raise Crash(message, partial=response)
        if not completion.text.strip() and not completion.tool_calls:
            # If it were graded as an empty text, it would satisfy every `not_contains` check.
            raise Crash(f"the model said nothing{_WHY_EMPTY.get(completion.finish, '')}", partial=response)
        return response

    def plays_tapes(self, case: Case) -> bool:
        return True

    async def _ask_model(self, maker: TapeMaker | None, request: AgentRequest, prompt: Prompt) -> Completion:
        model, index = self._settings.model, len(request.previous)
        if maker:
            maker.set_turn(index, NotReusable(Doubt.FAILED_CALL))
        if missing := self._missing_key:
            raise Outage(ErrorKind.REFUSED, missing.message, hint=missing.hint)
        try:
            completion = await self._models.complete(model, prompt)
        except ProviderError as error:
            if error.kind is ErrorKind.BAD_REQUEST:
                # A request that the provider rejects is the prompt's own fault.
                raise Crash(str(error)) from None
            # The model client has already retried, so the runner must not try again.
            raise Outage(ErrorKind.REFUSED, str(error), hint=error.hint) from None
        if maker:
            from agentgate.llm.tapes.completions import tape_completion

            maker.set_turn(
                index, tape_completion(maker, self._models, model, prompt, completion, self._redactor)
            )
        return completion

    def _play(self, player: TapePlayer, request: AgentRequest, prompt: Prompt) -> Completion:
        """The completion carries its latency, so it is never waited for. Raises `TapeDiverged`."""
        from agentgate.llm.tapes.completions import play_completion

        index = len(request.previous)
        player.begin_turn(index)
        completion = play_completion(player, self._models, self._settings.model, prompt)
        player.end_turn(ends_trial=request.is_last_turn, spare_ms=prompt.timeout * 1000)
        if player.divergence:
            raise TapeDiverged(player.divergence)
        assert completion is not None
        return completion


def _measure_usage(completion: Completion) -> Usage:
    versions = (completion.model_version,) if completion.model_version else ()
    usage = Usage(completion.latency_ms, tool_calls=len(completion.tool_calls), models=versions)
    return with_token_counts([completion.tokens], usage)
