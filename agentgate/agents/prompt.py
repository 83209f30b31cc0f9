"""The `prompt` agent type: a model with a system prompt, which agentgate calls directly.

The `consensus` type shares `BareModelSettings` and `PromptBuilder`.
"""

import dataclasses
from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter

from agentgate.agents.base import Agent, AgentRequest, AgentResponse, Crash, Outage, TapeDiverged
from agentgate.agents.model_turn import ModelTurn
from agentgate.agents.settings import AgentContext, AgentSettings
from agentgate.canonical import Json, as_text
from agentgate.errors import MissingSecret, Place
from agentgate.files.folder import Folder
from agentgate.files.validation import validate
from agentgate.files.yaml import parse_yaml
from agentgate.llm.content import join_text_parts
from agentgate.llm.tapes.taping import TapeMaker, TapePlayer
from agentgate.llm.types import Completion, Prompt, ProviderError, ToolSpec
from agentgate.net.errors import ErrorKind
from agentgate.records.case import Case
from agentgate.records.llm_settings import ModelName, Sampling
from agentgate.records.reply import Reply, format_tool_call
from agentgate.records.spec import Count, JsonValue, Name, Positive, Text, doc, spec
from agentgate.records.tape import Doubt, NotReusable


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
    tools: Annotated[ToolDefinitions, doc("Tools that the model may ask for. Only mocks answer them.")] = ()
    tools_file: Annotated[Name | None, doc("A JSON or YAML file with more of them.")] = None
    output_schema: Annotated[JsonValue, doc("A JSON Schema for the provider's structured output.")] = None
    max_steps: Annotated[Count, Field(ge=1, le=200), doc("Model calls in one turn of a case with mocks.")] = (
        20
    )

    def build(self, context: AgentContext) -> Agent:
        return PromptAgent(self, context)

    @property
    def takes_mocks(self) -> bool:
        return True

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
        for index, response in reversed(list(enumerate(request.previous))):
            if response.tool_steps:
                earlier = replace(request, previous=request.previous[:index])
                position = len(earlier.list_chat_messages(replies[:index]))
                messages[position:position] = response.tool_steps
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
    """Calls the model, and again after each answer from mocks. Other tools are reported, and never run."""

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
        turn = ModelTurn(self._settings.model, request)
        player = request.taping if isinstance(request.taping, TapePlayer) else None
        if player:
            player.begin_turn(len(request.previous))
        try:
            await self._run_tool_loop(turn, prompt, request)
        except Outage as outage:
            outage.partial = turn.build_response() if turn.completions else None
            raise
        except Crash:
            _end_play(player, turn, prompt, ends_trial=True)
            raise
        _end_play(player, turn, prompt, ends_trial=request.is_last_turn)
        return turn.build_response()

    async def _run_tool_loop(self, turn: ModelTurn, first: Prompt, request: AgentRequest) -> None:
        """Call the model until it answers, or asks for a tool that has no mock. Raises `AgentError`."""
        for _ in range(self._settings.max_steps):
            prompt = replace(first, messages=[*first.messages, *turn.tool_steps])
            if isinstance(request.taping, TapePlayer):
                completion = self._play(request.taping, prompt)
            else:
                completion = await self._ask_model(request.taping, turn, prompt)
            if not turn.add_completion(prompt, completion):
                return
        message = f"the model was still calling tools after `max_steps`, which is {self._settings.max_steps}"
        raise Crash(message, partial=turn.build_response())

    def plays_tapes(self, case: Case) -> bool:
        return True

    async def _ask_model(self, maker: TapeMaker | None, turn: ModelTurn, prompt: Prompt) -> Completion:
        model = self._settings.model
        if maker:
            maker.set_turn(turn.index, NotReusable(Doubt.FAILED_CALL))
        if missing := self._missing_key:
            raise Outage(ErrorKind.REFUSED, missing.message, hint=missing.hint)
        try:
            completion = await self._models.complete(model, prompt)
        except ProviderError as error:
            if error.kind is ErrorKind.BAD_REQUEST:
                # A request that the provider rejects is the prompt's own fault.
                raise Crash(str(error), partial=turn.build_response() if turn.completions else None) from None
            # The model client has already retried, so the runner must not try again.
            raise Outage(ErrorKind.REFUSED, str(error), hint=error.hint) from None
        if maker:
            from agentgate.llm.tapes.completions import tape_completion

            if isinstance(turn.taped, list):
                taped = tape_completion(maker, self._models, model, prompt, completion, self._redactor)
                turn.taped = taped if isinstance(taped, NotReusable) else turn.taped + taped
            maker.set_turn(turn.index, turn.taped)
        return completion

    def _play(self, player: TapePlayer, prompt: Prompt) -> Completion:
        """The completion carries its latency, so it is never waited for. Raises `TapeDiverged`."""
        from agentgate.llm.tapes.completions import play_completion

        completion = play_completion(player, self._models, self._settings.model, prompt)
        if player.divergence:
            raise TapeDiverged(player.divergence)
        assert completion is not None
        return completion


def _end_play(player: TapePlayer | None, turn: ModelTurn, prompt: Prompt, *, ends_trial: bool) -> None:
    """Raise `TapeDiverged` if the turn was played and left out a call of its tape."""
    if player:
        player.end_turn(ends_trial=ends_trial, spare_ms=prompt.timeout * 1000 * len(turn.completions))
        if player.divergence:
            raise TapeDiverged(player.divergence)
