"""Runs single trials of a project's real agent, to make their tapes or to play them."""

import asyncio
import shutil
from contextlib import AsyncExitStack, contextmanager
from itertools import count
from pathlib import Path

from agentgate.agents.base import AgentError, AgentRequest, TapeDiverged
from agentgate.agents.process import ProcessContext
from agentgate.datasets.project import load_project
from agentgate.llm.tapes.encoding import decode_tape, encode_tape
from agentgate.llm.tapes.taping import TapeMaker, TapePlayer, TapeRules
from agentgate.records.run import SourceRevision
from agentgate.records.tape import Tape
from agentgate.redact import Redactor
from agentgate.runner.budget import Budget
from agentgate.runner.pricing import Pricing
from agentgate.runner.project_version import ProjectVersion
from agentgate.runner.request import RunRequest
from tests.capture.support import install

AGENTS = Path(__file__).with_name("agents")
LOOPBACK = TapeRules(hosts=("127.0.0.1",))
_CONVERSATIONS = map(str, count())


def install_agents(project):
    install(project)
    for path in AGENTS.glob("[a-z]*.*"):
        shutil.copy(path, project.folder)


class RunningAgent:
    """The project's agent, started as a run starts it."""

    def __init__(self, loop, version):
        self.wait = loop.run
        self._agent = version.runner.agent
        self._cases = {case.id: case for case in version.cases}

    def make(self, case, rules=LOOPBACK):
        """Return the tape of a live trial, as it reads once stored, or why there is none."""
        maker = TapeMaker(rules)
        self.wait(self.run_trial(case, maker))
        made = maker.finish()
        return decode_tape(encode_tape(made)) if isinstance(made, Tape) else made

    def play(self, case, tape, rules=LOOPBACK, *, paced=False):
        """Return the last response or the error, or else the `Divergence`."""
        assert self._agent.plays_tapes(self._cases[case])
        return self.wait(self.run_trial(case, TapePlayer(tape, rules, paced=paced)))

    def run_live(self, case):
        return self.wait(self.run_trial(case, None))

    async def run_trial(self, case, taping):
        conversation, responses = next(_CONVERSATIONS), []
        try:
            for _ in self._cases[case].turns:
                request = AgentRequest(self._cases[case], conversation, tuple(responses), taping=taping)
                responses.append(await self._agent.call(request))
        except TapeDiverged as diverged:
            return diverged.divergence
        except AgentError as error:
            return error
        return responses[-1]


@contextmanager
def start_agent(project, env, taped_keys=()):
    env = project.env | env
    loaded = load_project(project / "agentgate.yaml", env)
    request = RunRequest(
        project=loaded,
        environment=env,
        redactor=Redactor(),
        source=SourceRevision(),
        taped_keys=frozenset(taped_keys),
    )
    exits = AsyncExitStack()

    async def start():
        version = ProjectVersion(
            request,
            loaded,
            loaded.cases,
            ProcessContext(project.folder, env),
            budget=Budget(loaded.config.gate),
            pricing=Pricing({}),
            exits=exits,
        )
        await version.runner.agent.start()
        return version

    with asyncio.Runner() as loop:
        try:
            yield RunningAgent(loop, loop.run(start()))
        finally:
            loop.run(exits.aclose())


def list_cases(*names):
    return [{"id": name, "input": name, "checks": [{"contains": "done"}]} for name in names]
