"""One turn of a `prompt` agent: its model's completions, and the answers that their calls get from mocks."""

from dataclasses import replace

from agentgate.agents.base import AgentRequest, AgentResponse, Crash, Outage
from agentgate.agents.tool_mocks import MockAnswers, build_unmatched_crash
from agentgate.canonical import Json
from agentgate.checks.context import PatternTimeout
from agentgate.llm.types import Completion, FinishReason, Prompt, build_tool_step
from agentgate.net.errors import ErrorKind
from agentgate.records.reply import ModelCall, Reply, ToolCall, Usage, with_token_counts
from agentgate.records.tape import NotReusable, TapedCall

_WHY_EMPTY = {FinishReason.LENGTH: " before it ran out of tokens", FinishReason.REFUSED: ": it refused"}


class ModelTurn:
    """Collects a turn's completions, and builds the response from them."""

    def __init__(self, model: str, request: AgentRequest) -> None:
        self.index = len(request.previous)
        self.completions: list[Completion] = []
        self.tool_steps: list[dict[str, Json]] = []
        self.taped: list[TapedCall] | NotReusable = []
        self._model = model
        self._model_calls: list[ModelCall] = []
        self._calls: list[ToolCall] = []
        self._batch = sum(len(response.model_calls) for response in request.previous)
        self._answers = MockAnswers(request.case.mocks or {})
        # A mock's list goes on from where the earlier turns left it.
        for response in request.previous:
            for call in response.reply.known_calls:
                if call.seen == "mocked":
                    self._answers.take(call)

    def add_completion(self, prompt: Prompt, completion: Completion) -> bool:
        """Return whether mocks answered all its calls, so that the model can go on. Raises `AgentError`."""
        sent = {"body": {"system": prompt.system, "messages": list(prompt.messages)}}
        start, ms = len(self._calls), round(completion.latency_ms)
        self._batch += 1
        self.completions.append(completion)
        self._model_calls.append(ModelCall(self._model, start, ms=ms, tokens=completion.tokens, request=sent))
        self._calls += (replace(call, batch=self._batch) for call in completion.tool_calls)
        if completion.finish in (FinishReason.BAD_TOOL_CALL, FinishReason.BAD_FORMAT):
            message = "the model wrote a tool call or JSON that its provider could not read"
            raise Crash(message, partial=self.build_response())
        if not completion.text.strip() and not completion.tool_calls:
            # If it were graded as an empty text, it would satisfy every `not_contains` check.
            message = f"the model said nothing{_WHY_EMPTY.get(completion.finish, '')}"
            raise Crash(message, partial=self.build_response())
        calls = self._calls[start:] = [self._answer(call) for call in self._calls[start:]]
        if not calls or any(call.seen != "mocked" for call in calls):
            return False
        self.tool_steps.append(build_tool_step(completion, calls))
        return True

    def build_response(self) -> AgentResponse:
        """Return the response so far, whose output is the last completion's text."""
        completions = self.completions
        versions = tuple(sorted({it.model_version for it in completions if it.model_version}))
        usage = Usage(sum(it.latency_ms for it in completions), tool_calls=len(self._calls), models=versions)
        return AgentResponse(
            Reply(completions[-1].text, tuple(self._calls)),
            with_token_counts([it.tokens for it in completions], usage),
            tuple(self._model_calls),
            tool_steps=tuple(self.tool_steps),
        )

    def _answer(self, call: ToolCall) -> ToolCall:
        if call.name not in self._answers.mocks:
            return call
        try:
            entry = self._answers.take(call)
        except PatternTimeout:
            raise Outage(ErrorKind.REFUSED, f"a pattern in the mock of `{call.name}` is too slow") from None
        if entry is None:
            raise build_unmatched_crash(call, self.build_response())
        return replace(call, result=entry.result, error=entry.error, seen="mocked")
