"""An agent that is a system prompt on a model."""

from pydantic import TypeAdapter

from agentgate.agents.base import AgentError, AgentRequest, AgentResponse, Crash, Outage
from agentgate.canonical import Json, as_text
from agentgate.errors import Place
from agentgate.files.folder import Folder
from agentgate.files.validation import validate
from agentgate.files.yaml import parse_yaml
from agentgate.llm.client import ModelClient
from agentgate.llm.types import FinishReason, Prompt, ProviderError, ToolSpec
from agentgate.net.errors import ErrorKind
from agentgate.records.agents import Asking, PromptAgent, ToolDefinitions
from agentgate.records.reply import Reply, Usage, format_tool_call, with_token_counts


class Prompter:
    """Makes the prompt for each turn, from files that are read once. Raises `UsageError`."""

    def __init__(self, settings: Asking, folder: Folder, config: Place) -> None:
        self._settings = settings
        self._system = folder.read_text(settings.prompt, config).strip() if settings.prompt else ""

    def prompt(self, ask: AgentRequest, tools: list[ToolSpec], schema: Json = None) -> Prompt:
        replies = [answer.reply.output or _only_calls(answer.reply) for answer in ask.previous]
        said = [*ask.case.messages(replies), {"role": "user", "content": ask.input}]
        messages = [{"role": message["role"], "content": as_text(message["content"])} for message in said]
        own = [message["content"] for message in messages if message["role"] == "system"]
        ours = [] if own and self._settings.system_messages == "replace" else [self._system]
        return Prompt(
            messages=[message for message in messages if message["role"] != "system"],
            system="\n\n".join(filter(None, (*ours, *own))),
            tools=tools,
            schema=schema,
            sampling=self._settings.sampling,
            timeout=ask.case.timeout or self._settings.timeout,
        )


def _only_calls(reply: Reply) -> str:
    """A turn without words must still be a turn, and the same one for every provider."""
    return "\n".join(f"[called {format_tool_call(call)}]" for call in reply.tool_calls or ())


def tools_of(settings: PromptAgent, folder: Folder, config: Place) -> list[ToolSpec]:
    tools = settings.tools
    if file := settings.tools_file:
        written = parse_yaml(folder.read_text(file, config), folder.display_name(file))
        tools += validate(TypeAdapter(ToolDefinitions), written, Place(folder.display_name(file), 1))
    return [ToolSpec(tool.name, tool.description, tool.parameters) for tool in tools]


class PromptedModel:
    def __init__(self, settings: PromptAgent, folder: Folder, config: Place, models: ModelClient) -> None:
        models.require(settings.model)
        self._settings = settings
        self._models = models
        self._prompter = Prompter(settings, folder, config)
        self._tools = tools_of(settings, folder, config)

    async def start(self) -> None:
        """Connections are made as they are needed."""

    async def close(self) -> None:
        """The connections belong to the whole run."""

    async def call(self, ask: AgentRequest) -> AgentResponse:
        """The tools that the model asks for are its reply's `tool_calls`; none of them is run."""
        prompt = self._prompter.prompt(ask, self._tools, self._settings.output_schema)
        try:
            done = await self._models.complete(self._settings.model, prompt)
        except ProviderError as error:
            raise _failure_of(error) from None
        versions = (done.model_version,) if done.model_version else ()
        usage = with_token_counts(
            [done.tokens], Usage(done.latency_ms, tool_calls=len(done.tool_calls), models=versions)
        )
        answer = AgentResponse(Reply(done.text, done.tool_calls), usage)
        if done.finish in (FinishReason.BAD_TOOL_CALL, FinishReason.BAD_FORMAT):
            raise Crash("the model wrote a tool call or JSON that its provider could not read", seen=answer)
        if not done.text.strip() and not done.tool_calls:
            # Graded as an empty text, it would satisfy every `not_contains`.
            why = {FinishReason.LENGTH: " before it ran out of tokens", FinishReason.REFUSED: ": it refused"}
            raise Crash(f"the model said nothing{why.get(done.finish, '')}", seen=answer)
        return answer


def _failure_of(error: ProviderError) -> AgentError:
    """A request that the provider rejects is the prompt's own doing. The rest has had its retries."""
    if error.kind is ErrorKind.BAD_REQUEST:
        return Crash(str(error))
    return Outage(ErrorKind.REFUSED, str(error), hint=error.hint)
