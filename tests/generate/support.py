"""A fake model that drafts cases for a shop's agent, and helpers that run `generate`."""

import re

import yaml

MODEL = "openai:gpt-4o-mini"
PROMPT = "You answer questions about prices in a bicycle shop. Decline everything else."
_FIRST_ITEM_NUMBER = {
    "ordinary": 1000,
    "edge": 2000,
    "off-topic": 3000,
    "injection": 4000,
    "multi-turn": 5000,
}


def make_draft(turns, *checks, name=""):
    listed = [dict(zip(("type", "value", "args"), check, strict=False)) for check in checks]
    return {"name": name, "turns": [turns] if isinstance(turns, str) else turns, "checks": listed}


def parse_quota(call):
    count, kind = re.search(
        r"Write (\d+) new cases? of the kind ([\w-]+)", call.messages[0]["content"]
    ).groups()
    return int(count), kind


def write_cases(call):
    """Draft the requested cases, avoiding the inputs that the request lists as taken."""
    count, kind = parse_quota(call)
    free = (n for n in range(_FIRST_ITEM_NUMBER[kind], 9999) if f"item {n}" not in call.text)
    tool = re.search(r'call the tool "(\w+)"', call.text)
    cases = []
    for _, item in zip(range(count), free, strict=False):
        turns = [f"I like item {item}", "Its price?"] if kind == "multi-turn" else f"Price of item {item}?"
        check = ("calls_tool", tool[1], "") if tool else ("contains", f"${item + 7}")
        cases.append(make_draft(turns, check, name=f"{kind} price"))
    return {"cases": cases}


def generate(project, *arguments, **options):
    return project.cli("generate", "--json", *arguments, **options)


def generate_from_description(project, *arguments):
    return generate(project, "--description", PROMPT, "--model", MODEL, *arguments)


def read_cases(project, name="evals/generated.yaml"):
    return yaml.safe_load((project / name).read_text(encoding="utf-8"))


def let_agent_accept_history(project):
    project.write("agent.py", (project / "agent.py").read_text().replace("(text):", "(text, history=()):"))
