"""A support agent's history: a baseline, a harmless change, and a change with bugs of several kinds."""

from collections import Counter
from threading import Lock

from tests.fakes.agent import AgentServer, Raw
from tests.fakes.providers.server import FakeProviders
from tests.models.names import OPENAI, verdict

MARKUP = (
    "</script><script>document.title='ran'</script><img src=x.png onerror=\"document.title='ran'\">"
    "<!-- <style>*{display:none}</style> &amp; ${1+1} $script"
)
ODD = "<i>odd</i>&case=#1"
REFUND = {"tools": {"calls": [{"name": "lookup_order"}, {"name": "issue_refund", "args": {"amount": 25}}]}}
FILLERS = 110
SUITES = {
    "refunds": [
        {"id": "refund-once", "input": "refund 1042", "tags": ["smoke"], "checks": [REFUND]},
        {"id": "refund-twice", "input": "refund 1043", "checks": [REFUND]},
        {
            "id": "two-turns",
            "conversation": [{"input": "hello"}, {"input": "refund 1077", "checks": [REFUND]}],
        },
    ],
    "chat": [
        {"id": "polite", "input": "complain", "tags": ["smoke"], "checks": [{"judge": "It is polite."}]},
        {"id": "unsure", "input": "guess", "checks": [{"contains": "guess"}]},
        {"id": "coin", "input": "toss", "checks": [{"contains": "heads"}]},
        {"id": ODD, "input": MARKUP, "tags": ["<b>tag</b>"], "checks": [{"not_contains": "onerror"}]},
    ],
    "echo": [
        {"id": f"echo-{n}", "input": f"e{n}", "checks": [{"contains": f"e{n}"}]} for n in range(FILLERS)
    ],
}
CASES = sum(map(len, SUITES.values()))
FLOOR = {"type": "min_confidence", "field": "output.confidence", "threshold": 0.75}


class Shop:
    def __init__(self):
        self.buggy = False
        self._calls, self._lock = Counter(), Lock()

    def __call__(self, request):
        said, calls, confidence = request.input, [], 0.9
        with self._lock:
            self._calls[said] += 1
            nth = self._calls[said]
        reply = {"complain": "We are sorry.", "toss": "tails" if nth % 3 == 0 else "heads", MARKUP: "no"}.get(
            said, said
        )
        if said.startswith("refund"):
            amount = 2500 if self.buggy else 25
            calls = [
                {"name": "lookup_order", "args": {}},
                {"name": "issue_refund", "args": {"amount": amount}},
            ]
        elif self.buggy and said == MARKUP:
            reply, calls = (
                MARKUP + "\x1b[31m\u202e",
                [{"name": MARKUP, "args": {MARKUP: 1}, "result": MARKUP}],
            )
        elif self.buggy and said == "e0":
            return Raw(500, MARKUP.encode())
        elif self.buggy and said == "complain":
            reply = "Go away."
        elif self.buggy and said == "guess":
            confidence = 0.4
        return {"output": {"reply": reply, "confidence": confidence}, "tool_calls": calls, "cost_usd": 0.002}


def build_history(project):
    """Leaves the three in the history, and the last two also as harmless.json and buggy.json."""
    shop = Shop()
    server = AgentServer(shop)
    project.config(
        agent=server.settings,
        judge=OPENAI,
        suites=[{"name": name, "cases": cases} for name, cases in SUITES.items()],
        contracts=[{"name": "floor", "failure_mode": "escalation_required", "assertions": [FLOOR]}],
    )
    with FakeProviders() as judge:
        project.env |= judge.env
        judge.answer = lambda call: (
            verdict(0.1, "curt") if "Go away" in call.text else verdict(1, "it apologises")
        )
        project.baseline()
        assert project.run("--out", "harmless.json").code == 0
        shop.buggy = True
        result = project.run("--out", "buggy.json")
    server.stop()
    return result
