"""Checks as users write them, applied in this process."""

import asyncio
from pathlib import Path

from agentgate.checks.context import CheckContext, TurnReply
from agentgate.checks.loader import CheckLoader
from agentgate.checks.offline import NoServices, apply_packed_check, pack, unpack
from agentgate.errors import Place
from agentgate.files.folder import Folder
from agentgate.files.yaml import parse_yaml
from agentgate.records.case import Case
from agentgate.records.reply import Reply, Usage

HERE = Place("checks.yaml", 1)


def load_check(check):
    """From a mapping, or from YAML text without its outer braces."""
    raw = parse_yaml(f"{{{check}}}", HERE.file) if isinstance(check, str) else check
    return CheckLoader(Folder(Path())).load(raw, HERE)


def build_context(*replies, turns=None, **usage):
    case = Case("main", "case", ("Hello",) * (turns or len(replies)), {}, HERE)
    replies = [reply if isinstance(reply, Reply) else Reply(reply) for reply in replies]
    return CheckContext(
        case, [TurnReply(reply, Usage(**usage), turn) for turn, reply in enumerate(replies, 1)]
    )


def grade(check, *replies, **usage):
    """Any check may turn out to be slow, so its result must be the same when it is packed for a worker."""
    loaded = load_check(check)
    result = asyncio.run(loaded.evaluate(build_context(*replies, **usage), NoServices()))
    assert unpack(apply_packed_check(pack((loaded, build_context(*replies, **usage), None)))) == result
    return result


def failure_message(check, *replies, **usage):
    """The failure's message, or None if the check holds."""
    failure = grade(check, *replies, **usage).failure
    return failure and str(failure.message())


def messages(result):
    """For each case of a run, all that the report says went wrong."""
    return {name: " ".join(case.get("messages", [])) for name, case in result.cases.items()}
