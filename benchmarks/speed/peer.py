"""Runs the same job in pydantic-evals at its fastest: one aiohttp session, no progress bar or table."""

import asyncio
import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains, Evaluator
from pydantic_evals.reporting import EvaluationReportAdapter


@dataclass
class Regex(Evaluator):
    pattern: str

    def evaluate(self, ctx):
        return re.search(self.pattern, ctx.output) is not None


@dataclass
class OutputContains(Evaluator):
    value: str

    def evaluate(self, ctx):
        return self.value in ctx.output["output"]


@dataclass
class OutputRegex(Evaluator):
    pattern: str

    def evaluate(self, ctx):
        return re.search(self.pattern, ctx.output["output"]) is not None


def build_case(row, has_tool_calls):
    contains, regex = row["checks"]
    if has_tool_calls:
        evaluators = (OutputContains(contains["contains"]), OutputRegex(regex["regex"]))
    else:
        evaluators = (Contains(contains["contains"]), Regex(regex["regex"]))
    return Case(name=row["id"], inputs=row["input"], evaluators=evaluators)


async def main(url, concurrency):
    has_tool_calls = "/real/" in url
    rows = map(json.loads, Path("cases.jsonl").read_text().splitlines())
    dataset = Dataset(name="main", cases=[build_case(row, has_tool_calls) for row in rows])
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def agent(text):
            async with session.post(url, json={"input": text, "history": []}) as response:
                reply = await response.json()
                return reply if has_tool_calls else reply["output"]

        report = await dataset.evaluate(agent, max_concurrency=concurrency, progress=False)
    Path("peer.json").write_bytes(EvaluationReportAdapter.dump_json(report))
    return sum(all(result.value for result in case.assertions.values()) for case in report.cases)


if __name__ == "__main__":
    print(f"{asyncio.run(main(sys.argv[1], int(sys.argv[2])))} passed")
