"""One question to several models, outside any suite."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path

from agentgate.agents.base import AgentRequest, Outage
from agentgate.agents.consensus import ConsensusAgent, ConsensusSettings
from agentgate.canonical import Json
from agentgate.errors import AgentgateError, Place
from agentgate.files.folder import Folder
from agentgate.llm.client import ModelClient
from agentgate.records.case import Case
from agentgate.records.model_settings import ModelSettings
from agentgate.redact import Redactor
from agentgate.runner.pricing import Pricing
from agentgate.runner.sanitizer import Sanitizer


async def ask_consensus(
    agent: ConsensusSettings,
    text: str,
    settings: ModelSettings,
    environment: Mapping[str, str],
    mask: Redactor,
) -> tuple[Json, float | None]:
    """The masked result, also a degraded one, and its cost."""
    async with AsyncExitStack() as exits:
        models = ModelClient(environment, settings.providers)
        exits.push_async_callback(models.close)
        place = Place("the command line")
        panel = ConsensusAgent(agent, settings.embeddings, Folder(Path()), place, models)
        try:
            answer = await panel.call(AgentRequest(Case("", "", (text,), {}, place), ""))
        except Outage as outage:
            if outage.partial is None:
                raise AgentgateError(str(outage), hint=outage.hint) from None
            answer = outage.partial
        keep = Sanitizer(mask.with_secrets(models.list_secrets()))
        return keep.clean_value(answer.reply.output), Pricing(settings.prices).add_cost(answer.usage).cost_usd
