"""Whose fault a failure is, how it is retried, and when the run gives up."""

import random
import socket
import threading
import time
from collections import Counter
from email.utils import formatdate

import pytest

from agentgate.net.http import find_proxy
from agentgate.net.retry import parse_retry_after
from tests.agents.support import lenient_cases, outcomes, process_agent
from tests.fakes.agent import Raw
from tests.ports import free_port
from tests.project import echo_cases

USES_THE_SDK = """
    import openai
    client = openai.OpenAI(max_retries=0, api_key="none")
    try:
        reply = client.chat.completions.create(model="m", messages=[{"role": "user", "content": text}])
    except openai.APIError as error:
        if text == "wrapped":
            raise RuntimeError("the model failed") from error
        if text == "mishandled":
            return {}["fallback"]
        raise
    return reply.choices[0].message.content
"""


def echo(request):
    return {"output": request.input}


@pytest.mark.parametrize("kind", ["python", "command"])
def test_a_provider_failure_is_an_outage_and_not_a_crash(project, serve, kind):
    first_replies = {
        "limited": Raw(429),
        "broken": Raw(500, b"<html>\nError\n</html>"),
        "dropped": None,
        "wrapped": Raw(502),
        "mishandled": Raw(429),
        "bad request": Raw(400),
        "bad key": Raw(401),
        "no credit": Raw(429, {"error": {"type": "insufficient_quota"}}),
    }

    def provider(request):
        done = {"choices": [{"message": {"role": "assistant", "content": "Hello"}}]}
        return first_replies.pop(request.body["messages"][0]["content"], done)

    agent = process_agent(project, kind, USES_THE_SDK)
    project.config(lenient_cases(first_replies), agent=agent, concurrency=1)
    project.run("--runs", 1, OPENAI_BASE_URL=serve(provider).url)
    assert outcomes(project) == {
        **{name: ["outage", "passed"] for name in ("limited", "broken", "dropped", "wrapped")},
        **{name: ["crashed"] for name in ("mishandled", "bad request")},
        **{name: ["outage"] for name in ("bad key", "no credit")},
    }


@pytest.mark.parametrize("leave", ["sys.exit(75)", "os._exit(75)"])
def test_exit_75_from_a_function_is_an_outage(project, leave):
    project.agent(f"""
        if not os.path.exists("tried"):
            open("tried", "w").close()
            {leave}
        return text
    """)
    project.config(echo_cases(1))
    assert project.run().code == 0
    assert outcomes(project) == {"c0": ["outage", "passed"]}


def test_what_each_http_status_means(project, serve):
    first = {str(status): Raw(status) for status in (429, 503, 400, 500, 502, 404)} | {"dropped": None}
    first["307"] = Raw(307, headers={"Location": "/elsewhere"})
    server = serve(lambda request: first.pop(request.input, {"output": "a"}))
    project.config(lenient_cases(first), agent=server.settings, concurrency=1)
    project.run("--runs", 1)
    assert outcomes(project) == {
        **{name: ["outage", "passed"] for name in ("429", "503")},
        **{name: ["crashed"] for name in ("400", "500", "502", "dropped")},
        **{name: ["outage"] for name in ("404", "307")},
    }


def test_a_connection_closed_after_a_500_does_not_crash_the_next_case(project, serve):
    spoiled = threading.local()

    def answer(request):
        if getattr(spoiled, "connection", False):
            return None
        spoiled.connection = request.input == "c1"
        return Raw(500) if spoiled.connection else echo(request)

    project.config(echo_cases(3), agent=serve(answer).settings, concurrency=1)
    project.run("--runs", 1)
    assert outcomes(project) == {"c0": ["passed"], "c1": ["crashed"], "c2": ["passed"]}


@pytest.mark.parametrize("through_the_sdk", [False, True])
def test_retry_after_is_honoured(project, serve, through_the_sdk):
    times = []

    def answer(_):
        times.append(time.monotonic())
        done = {"output": "a", "choices": [{"message": {"content": "a"}}]}
        return Raw(429, headers={"Retry-After": "1"}) if len(times) == 1 else done

    server = serve(answer)
    agent = process_agent(project, "python", USES_THE_SDK) if through_the_sdk else server.settings
    project.config(lenient_cases(["a"]), agent=agent)
    assert project.run(OPENAI_BASE_URL=server.url).code == 0
    assert len(times) == 2 and times[1] - times[0] >= 1


def test_retry_after_may_be_a_date_and_nonsense_is_ignored():
    assert 3000 < parse_retry_after(formatdate(time.time() + 3600)) <= 3600
    assert parse_retry_after("-5") == 0
    for nonsense in ("soon", "nan", "inf", "1 Jan 99999999999999999999 00:00:00 GMT"):
        assert parse_retry_after(nonsense) is None


def test_a_retry_after_of_an_hour_is_not_waited_for(project, serve):
    server = serve(lambda _: Raw(429, headers={"Retry-After": "3600"}))
    project.config(echo_cases(100), agent=server.settings, concurrency=1)
    assert (project.run().code, len(server.requests)) == (3, 3)


@pytest.mark.parametrize(("fault", "concurrency"), [("refused", 8), ("503", 64), ("exit 75", 1)])
def test_an_agent_that_is_down_gets_few_calls(project, serve, fault, concurrency):
    agent = {
        "refused": {"type": "http", "url": f"http://127.0.0.1:{free_port()}/"},
        "503": serve(lambda _: Raw(503)).settings,
        "exit 75": {"type": "command", "command": "exit 75"},
    }[fault]
    project.rows("cases.jsonl", echo_cases(2000))
    project.config("cases.jsonl", agent=agent, concurrency=concurrency)
    result = project.run()
    assert result.code == 3 and result.json["agent_calls"] <= concurrency + 10


def test_a_server_that_never_answers_is_given_up_on(project):
    with socket.create_server(("127.0.0.1", 0), backlog=128) as mute:
        agent = {"type": "http", "url": f"http://127.0.0.1:{mute.getsockname()[1]}/", "timeout": 0.5}
        project.rows("cases.jsonl", echo_cases(1000))
        project.config("cases.jsonl", agent=agent)
        result = project.run()
    assert result.code == 3 and result.json["agent_calls"] <= 24
    assert "the agent hangs" in result.out


def test_cases_that_hang_among_others_are_failures(project, serve):
    def answer(request):
        time.sleep(0 if int(request.input[1:]) % 4 else 3)
        return echo(request)

    project.config(echo_cases(40), agent=serve(answer).settings | {"timeout": 0.7})
    result = project.run("--runs", 2)
    assert (result.code, result.json["agent_calls"], result.causes.count("outage")) == (1, 80, 0)


def test_outages_leave_the_scores_untouched(project, serve):
    coin = random.Random(1)
    server = serve(lambda r: Raw(coin.choice([429, 503])) if coin.random() < 0.1 else echo(r))
    project.config(echo_cases(300), agent=server.settings)
    result = project.run()
    assert result.code == 0 and result.json["agent_calls"] > 315
    assert {(case["passes"], case["trials"]) for case in result.cases.values()} == {(1, 1)}


def test_a_rate_limited_trial_is_not_starved_by_new_ones(project, serve):
    """Like a server at its limit, this one has room for c0 only while it is not kept busy."""
    last_served = [time.monotonic() + 60]

    def answer(request):
        if request.input != "c0":
            time.sleep(0.02)
            last_served[0] = time.monotonic()
        elif time.monotonic() - last_served[0] < 0.15:
            return Raw(429, headers={"Retry-After": "0"})
        return echo(request)

    server = serve(answer)
    project.config(echo_cases(100), agent=server.settings, concurrency=2)
    assert project.run().code == 0
    assert "c0" not in [request.input for request in server.requests[-20:]]
    assert Counter(request.input for request in server.requests)["c0"] <= 8


def test_proxy_variables_apply_except_to_loopback(project, serve):
    proxy, local = serve(echo), serve(echo)
    address = proxy.url.removesuffix("/chat")
    for url in ("http://agent.invalid/chat", local.url):
        project.config(echo_cases(1), agent={"type": "http", "url": url})
        assert project.run(HTTP_PROXY=address).code == 0
    assert [request.path for request in proxy.requests] == ["http://agent.invalid/chat"]


def test_which_proxy_is_chosen():
    variables = {"HTTPS_PROXY": "proxy.invalid:3128", "no_proxy": "other.invalid, .inside.invalid"}
    assert find_proxy("https://agent.invalid/", variables) == "http://proxy.invalid:3128"
    assert find_proxy("https://a.inside.invalid:8443/", variables) is None
    assert find_proxy("http://agent.invalid/", variables) is None
