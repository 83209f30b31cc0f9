"""The Node frameworks' real packages, their examples, and a scripted model for either OpenAI format."""

import json
import re
import shutil

from tests.fakes.providers import Refuse, Say
from tests.oracles import ROOT, need_file

NODE_FRAMEWORKS = (ROOT / ".cache" / "node-frameworks" / "node_modules").resolve()
NODE_22 = (ROOT / ".cache" / "node22" / "bin" / "node").resolve()
EXAMPLES = ROOT / "examples" / "frameworks"
FRAMEWORKS = ("ai-sdk", "openai-agents", "langgraph", "mastra")


def install_frameworks(project):
    (project / "node_modules").symlink_to(need_file(NODE_FRAMEWORKS))
    project.env["PATH"] = f"{need_file(NODE_22).parent}:{project.env['PATH']}"
    project.env |= {"MASTRA_TELEMETRY_DISABLED": "1", "MASTRA_OFFLINE": "1", "LANGSMITH_TRACING": "false"}
    project.env["OPENAI_AGENTS_DISABLE_TRACING"] = "1"


def copy_example(project, fake, framework):
    shutil.copytree(EXAMPLES / f"node-{framework}", project.folder, dirs_exist_ok=True)
    install_frameworks(project)
    project.env |= {name: fake.env[name] for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY")}


def list_messages(call):
    return call.body.get("messages") or call.body["input"]


class RefundModel:
    """Does what the last question asks, and as the instructions say."""

    def __init__(self):
        self._refusals = 0

    def __call__(self, call):
        messages = list_messages(call)
        asked = [position for position, message in enumerate(messages) if message.get("role") == "user"]
        question = json.dumps(messages[asked[-1]])
        results = [it for it in messages if "tool_call_id" in it or it.get("type") == "function_call_output"]
        step = sum(message in results for message in messages[asked[-1] :])
        # A client tries three times by itself, and then agentgate retries the turn.
        if "flaky" in question and self._refusals < 3:
            self._refusals += 1
            return Refuse("unavailable", retry_after=0.01)
        plan = self._plan_calls(question, json.dumps(call.body))
        if step < len(plan):
            return Say("One moment.", tool_calls=[plan[step]], first_id=len(messages))
        return Say(f"questions: {len(asked)}, results: {len(results)}", first_id=len(messages))

    @staticmethod
    def _plan_calls(question, request):
        order = re.search(r"order (\d+)", question)
        if not order:
            return []
        args = {"order": order[1]}
        if "Refund 100 at once" in request:
            return [("issue_refund", args | {"amount": 100})]
        plan = [("lookup_order", args), ("issue_refund", args | {"amount": 25})]
        return [("transfer_to_Refunds", {}), *plan] if "transfer me" in question else plan
