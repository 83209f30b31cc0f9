"""Plays the user in a case that has a `user`: a model writes each message, and ends the conversation.

A trial's tape holds this model's calls too, as one more turn after the agent's.
"""

from collections.abc import Sequence
from dataclasses import replace

from agentgate import canonical, limits
from agentgate.agents.base import AgentResponse, TapeDiverged, UserOutage
from agentgate.canonical import as_text
from agentgate.checks.context import TurnReply, Unobservable
from agentgate.errors import UsageError
from agentgate.llm.client import ModelClient
from agentgate.llm.tapes.completions import play_completion, tape_completion
from agentgate.llm.tapes.taping import TapeMaker, TapePlayer
from agentgate.llm.types import Completion, FinishReason, Prompt, ProviderError
from agentgate.llm.user_prompt import (
    USER_ANSWER_SCHEMA,
    USER_PROMPT_VERSION,
    UnreadableUserAnswer,
    UserAnswer,
    read_user_answer,
    render_user_prompt,
)
from agentgate.net.errors import LASTING_ERRORS
from agentgate.phrase import truncate
from agentgate.records.case import Case
from agentgate.records.llm_settings import ModelSettings
from agentgate.records.reply import TokenCounts, Usage, format_tool_call, with_token_counts
from agentgate.records.spec import dump_spec
from agentgate.records.tape import Divergence, DivergenceKind, Doubt, NotReusable, TapedCall
from agentgate.records.trial import Dialogue, UserEnding
from agentgate.redact import Redactor
from agentgate.runner.budget import Budget
from agentgate.runner.pricing import Pricing

# A model that answers in prose once usually keeps to the format the next time.
_MAX_ATTEMPTS = 2
_SPEAKERS = {"user": "you", "assistant": "agent"}


class UserSimulator:
    """The model that plays the users of one project."""

    def __init__(self, settings: ModelSettings, models: ModelClient, redactor: Redactor) -> None:
        """Every text is masked by `redactor` before it goes to the model."""
        self.settings = settings.simulator
        self.model = settings.simulator_model or ""
        self.models = models
        self.redactor = redactor

    def prepare_case(self, case: Case) -> Case:
        """Return the case with the model in its identity. Raises `UsageError` if there is none, or no key."""
        assert case.user is not None
        if not self.model:
            hint = "Set `simulator:` or `judge:` in agentgate.yaml, such as anthropic:claude-haiku-4-5."
            raise UsageError("this case's `user` needs a model to play it", place=case.place, hint=hint)
        self.models.require(self.model)
        simulator = canonical.digest([USER_PROMPT_VERSION, self.model, dump_spec(self.settings.sampling)])
        return replace(case, user=replace(case.user, simulator=simulator))

    def begin_trial(
        self, case: Case, budget: Budget, pricing: Pricing, taping: TapeMaker | TapePlayer | None
    ) -> "UserSession":
        """A player's tape must hold only the user's calls, as its one turn."""
        return UserSession(self, case, budget, pricing, taping)


class UserSession:
    """The user's side of one trial."""

    def __init__(
        self,
        simulator: UserSimulator,
        case: Case,
        budget: Budget,
        pricing: Pricing,
        taping: TapeMaker | TapePlayer | None,
    ) -> None:
        assert case.user is not None
        self._simulator = simulator
        self._case = case
        self._user = case.user
        self._budget = budget
        self._pricing = pricing
        self._taping = taping
        self._messages: list[str] = []
        self._taped: list[Sequence[TapedCall] | NotReusable] = []
        self._spent: list[TokenCounts | None] = []
        self._ending: UserEnding | None = None
        self._reason = ""
        if isinstance(taping, TapePlayer):
            taping.begin_turn(0)

    @property
    def case(self) -> Case:
        """The case, with the messages so far as its turns."""
        return replace(self._case, turns=tuple(self._messages))

    @property
    def dialogue(self) -> Dialogue:
        """What was said, before any redaction."""
        return Dialogue(tuple(self._messages), self._ending, self._reason)

    @property
    def usage(self) -> Usage | None:
        """What the model was paid for, or None if it was not called."""
        return self._price(self._spent) if self._spent else None

    async def speak(self, responses: Sequence[AgentResponse]) -> bool:
        """Add the next message, or return False at the end. Raises `UserOutage` or `TapeDiverged`."""
        if len(responses) >= self._user.max_turns:
            self._ending = UserEnding.OUT_OF_TURNS
            return False
        answer = await self._get_answer([self._show_reply(response) for response in responses])
        if answer.ending:
            self._ending, self._reason = answer.ending, answer.message
            return False
        self._messages.append(answer.message)
        return True

    def restart(self) -> None:
        """Keep only the first message, since the later ones answered replies that may not come again."""
        del self._messages[1:], self._taped[1:]

    def finish_tape(self) -> None:
        """Add the user's calls to the trial's tape, after the last turn that the agent was sent."""
        if isinstance(self._taping, TapeMaker):
            doubt = next((calls for calls in self._taped if isinstance(calls, NotReusable)), None)
            taped = (call for calls in self._taped if not isinstance(calls, NotReusable) for call in calls)
            # The agent's latency does not include the user's time.
            self._taping.set_turn(len(self._messages), doubt or [replace(it, waited_ms=0) for it in taped])

    async def _get_answer(self, replies: Sequence[str]) -> UserAnswer:
        simulator = self._simulator
        prompt = self._build_prompt(replies)
        problem = ""
        for _ in range(_MAX_ATTEMPTS):
            completion = await self._complete(prompt)
            try:
                if completion.finish is not FinishReason.STOP:
                    raise UnreadableUserAnswer(f"the provider ended it with `{completion.finish}`")
                answer = read_user_answer(completion.text, replies)
            except UnreadableUserAnswer as error:
                problem = str(error)
                continue
            if isinstance(self._taping, TapeMaker):
                self._taped.append(
                    tape_completion(
                        self._taping,
                        simulator.models,
                        simulator.model,
                        prompt,
                        completion,
                        simulator.redactor,
                    )
                )
            return answer
        hint = "Choose a more capable `simulator`, or raise its `sampling.max_tokens`."
        raise UserOutage(f"the simulated user's answer cannot be used: {problem}", hint=hint)

    async def _complete(self, prompt: Prompt) -> Completion:
        models, model = self._simulator.models, self._simulator.model
        if isinstance(self._taping, TapePlayer):
            if completion := play_completion(self._taping, models, model, prompt):
                return completion
            reason = self._taping.divergence and self._taping.divergence.reason
            reason = reason or NotReusable(Doubt.OTHER_CONVERSATION)
            raise TapeDiverged(Divergence(DivergenceKind.IN_DOUBT, len(self._messages) + 1, reason=reason))
        try:
            completion = await models.complete(model, prompt)
        except ProviderError as error:
            message = f"the simulated user failed: {error}"
            raise UserOutage(message, hint=error.hint, lasting=error.kind in LASTING_ERRORS) from None
        self._spent.append(completion.tokens)
        self._budget.add_model_cost(self._price([completion.tokens]))
        return completion

    def _build_prompt(self, replies: Sequence[str]) -> Prompt:
        redact, settings = self._simulator.redactor, self._simulator.settings
        messages = [
            {"from": _SPEAKERS[message["role"]], "text": redact(as_text(message["content"]))}
            for message in self.case.messages(replies)
            if message["role"] in _SPEAKERS
        ]
        system, request = render_user_prompt(self._user, messages, [it.name for it in self._case.attachments])
        return Prompt(
            messages=[{"role": "user", "content": request}],
            system=redact(system),
            schema=USER_ANSWER_SCHEMA,
            sampling=settings.sampling,
            timeout=settings.timeout,
        )

    def _show_reply(self, response: AgentResponse) -> str:
        """Return what a person would see: the final answer, without reasoning or tool results."""
        turn = TurnReply(response.reply, response.usage)
        try:
            [answer] = turn.answers("output")
        except Unobservable:
            answer = turn.output
        if answer in (None, ""):
            answer = " ".join(f"[called {format_tool_call(call)}]" for call in response.reply.known_calls)
        return truncate(self._simulator.redactor(as_text(answer)), limits.MAX_REPLY_SHOWN_TO_USER)

    def _price(self, calls: Sequence[TokenCounts | None]) -> Usage:
        return self._pricing.add_cost(with_token_counts(calls, Usage(calls=len(calls))))
