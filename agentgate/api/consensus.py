"""`consensus`: asking several models one question, outside any suite, and measuring how far they agree."""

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
from agentgate.records.llm_settings import ModelSettings
from agentgate.redact import Redactor
from agentgate.runner.pricing import Pricing
from agentgate.runner.sanitizer import Sanitizer


async def ask_consensus(
    agent_settings: ConsensusSettings,
    text: str,
    settings: ModelSettings,
    environment: Mapping[str, str],
    redactor: Redactor,
) -> tuple[Json, float | None]:
    """Return the redacted result and its cost. If only some of the models answered, the result says so."""
    async with AsyncExitStack() as exits:
        models = ModelClient(environment, settings.providers)
        exits.push_async_callback(models.close)
        place = Place("the command line")
        consensus = ConsensusAgent(agent_settings, settings.embeddings, Folder(Path()), place, models)
        try:
            response = await consensus.call(AgentRequest(Case("", "", (text,), {}, place), ""))
        except Outage as outage:
            if outage.partial is None:
                raise AgentgateError(str(outage), hint=outage.hint) from None
            response = outage.partial
        sanitizer = Sanitizer(redactor.with_secrets(models.list_secrets()))
        return sanitizer.clean_value(response.reply.output), Pricing(settings.prices).add_cost(
            response.usage
        ).cost_usd
