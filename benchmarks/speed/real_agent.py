"""An agent whose replies are of real size: 35 tool calls with about 100 KB of results, from tau-bench.

Each result is a list of a few results that a real agent got. The data is read from ../shared.
"""

import gzip
import json
import random
import string
from pathlib import Path

DATA = Path(__file__).parents[3] / "shared/data/trajectories/tau-bench-airline-conversations.jsonl.gz"
KINDS = {
    "repeated": "text that repeats",
    "new": "text that never repeats",
    "objects": "JSON objects that never repeat",
}
CALLS = 35
RESULT_CHARACTERS = 2_850
DISTINCT_RESULTS = 500


class RealAgent:
    """Builds replies of one of the `KINDS`."""

    def __init__(self, kind):
        self._repeats = kind == "repeated"
        self._rng = random.Random()
        self._calls = [json.dumps(call).encode() for call in _compose_calls(as_text=kind != "objects")]

    def encode_reply(self, text):
        """Return a JSON envelope. Results that repeat depend on the input alone. The answer always varies."""
        rng = random.Random(text) if self._repeats else self._rng
        calls = b", ".join(rng.sample(self._calls, CALLS))
        if not self._repeats:
            # Swapping digits and capitals changes every id, date and price, and leaves the JSON valid.
            alphabets = ("123456789", string.ascii_uppercase)
            swapped = "".join("".join(rng.sample(alphabet, len(alphabet))) for alphabet in alphabets)
            calls = calls.translate(bytes.maketrans("".join(alphabets).encode(), swapped.encode()))
        output = json.dumps(f"You wrote: {text} That is done, under number {self._rng.getrandbits(40)}.")
        return b'{"output": %b, "tool_calls": [%b]}' % (output.encode(), calls)


def _compose_calls(*, as_text):
    rng = random.Random(0)
    real_calls = list(_read_calls())
    for _ in range(DISTINCT_RESULTS):
        name, args, _ = rng.choice(real_calls)
        results = []
        while len(json.dumps(results)) < RESULT_CHARACTERS - 400:
            results.append(rng.choice(real_calls)[2])
        yield {"name": name, "args": args, "result": json.dumps(results) if as_text else results}


def _read_calls():
    """Yield the name, the arguments and the result of each real call that returned a record."""
    with gzip.open(DATA) as lines:
        for line in lines:
            arguments = {}
            for message in json.loads(line)["messages"]:
                for call in message.get("tool_calls") or ():
                    arguments[call["id"]] = json.loads(call["function"]["arguments"])
                content = message["content"]
                if message["role"] == "tool" and content.startswith(("{", "[")) and len(content) < 1_500:
                    yield message["name"], arguments[message["tool_call_id"]], json.loads(content)
