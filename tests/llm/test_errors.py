"""How a provider's failures are classified, retried and reported."""

import asyncio
import gzip
import socket
import time

import pytest

from agentgate import limits
from agentgate.llm.client import ModelClient
from agentgate.llm.types import Prompt, ProviderError
from agentgate.net.errors import ErrorKind
from agentgate.records.llm_settings import ProviderSettings
from tests.fakes.providers import PROVIDERS, FakeProviders, HangUp, Raw, Refuse
from tests.llm.conftest import HELLO

every_provider = pytest.mark.parametrize("provider", [*PROVIDERS, "openrouter"])


def ask_concurrently(llm, models):
    async def ask_all():
        calls = (llm.models.complete(model, Prompt(HELLO)) for model in models)
        return await asyncio.gather(*calls, return_exceptions=True)

    return llm.run(ask_all())


@pytest.fixture
def closed_port():
    """A port that is bound but not listening, so that no other server can take it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@every_provider
def test_a_rate_limit_is_waited_out(fake, llm, provider):
    fake.script(Refuse("rate_limited", retry_after=7), "done")
    answer = llm.ask(f"{provider}:m")
    assert answer.text == "done"
    assert 7 <= sum(llm.waits) <= 8.01
    assert answer.latency_ms < 5000


@every_provider
@pytest.mark.parametrize("kind", ["quota", "auth"])
def test_spent_quota_or_a_bad_key_stops_that_provider_at_once(fake, llm, provider, kind):
    fake.answer = lambda call: Refuse(kind, retry_after=1) if call.provider == provider else "fine"
    assert llm.error(f"{provider}:m").kind == kind
    llm.now += 10_000
    assert llm.error(f"{provider}:other").kind == kind
    assert (len(fake.calls), llm.waits) == (1, [])
    assert llm.ask("custom:m").text == "fine"


@every_provider
@pytest.mark.parametrize(
    ("kind", "attempts"), [("rate_limited", 9), ("unavailable", 4), ("no_such_model", 1), ("bad_request", 1)]
)
def test_retries_are_bounded_and_the_provider_stays_usable(fake, llm, provider, kind, attempts):
    fake.script(Refuse(kind))
    assert llm.error(f"{provider}:m").kind == kind
    assert len(fake.calls) == attempts
    assert sum(llm.waits) <= 120
    fake.script("back")
    assert llm.ask(f"{provider}:m").text == "back"


@pytest.mark.parametrize(
    ("provider", "status", "body", "kind"),
    [
        ("openai", 429, {"error": {"code": "project_spend_limit_exceeded"}}, ErrorKind.QUOTA),
        ("openai", 403, {"error": {"code": "model_not_found"}}, ErrorKind.NO_SUCH_MODEL),
        ("anthropic", 402, {"error": {"type": "billing_error"}}, ErrorKind.QUOTA),
        ("anthropic", 400, {"error": {"message": "Your credit balance is too low"}}, ErrorKind.QUOTA),
        (
            "gemini",
            429,
            [{"error": {"details": [{"violations": [{"quotaId": "XPerDay"}]}]}}],
            ErrorKind.QUOTA,
        ),
        ("gemini", 429, {"error": {"details": "odd"}}, ErrorKind.RATE_LIMITED),
        ("groq", 413, {"error": {"code": "rate_limit_exceeded"}}, ErrorKind.BAD_REQUEST),
        ("groq", 498, {"error": {"code": "capacity_exceeded"}}, ErrorKind.UNAVAILABLE),
        ("openrouter", 200, {"error": {"code": 429, "message": "upstream"}}, ErrorKind.RATE_LIMITED),
        ("openrouter", 200, {"choices": [{"finish_reason": "error"}]}, ErrorKind.UNAVAILABLE),
        ("openrouter", 403, {"error": {"metadata": {"flagged_input": "x"}}}, ErrorKind.BAD_REQUEST),
        ("ollama", 200, {"error": "the runner stopped"}, ErrorKind.UNAVAILABLE),
        ("custom", 501, {"error": {"code": 501, "type": "not_supported_error"}}, ErrorKind.NO_SUCH_MODEL),
        ("custom", 502, "<html>Bad gateway</html>", ErrorKind.UNAVAILABLE),
    ],
)
def test_unusual_errors_are_classified_correctly(fake, llm, provider, status, body, kind):
    fake.script(Raw(status, body))
    assert llm.error(f"{provider}:m").kind is kind


@every_provider
@pytest.mark.parametrize(
    "body",
    [
        "",
        "<html>",
        b"\xff",
        [],
        {},
        {"choices": [], "candidates": [], "content": 1, "message": 1},
        "[" * 9999,
    ],
    ids=range(7),
)
def test_a_reply_of_another_shape_is_never_an_empty_answer(fake, llm, provider, body):
    fake.script(Raw(200, body))
    assert llm.error(f"{provider}:m").kind is ErrorKind.UNREADABLE


def test_an_oversized_reply_is_refused(fake, llm):
    fake.script("x" * (limits.MAX_REPLY_BYTES + 1))
    assert llm.error("openai:m").message == "openai:m sent more than 10 MB"


def test_a_redirect_is_not_followed(fake, llm):
    fake.script(Raw(307, headers={"location": f"{fake.custom_url}/chat/completions"}))
    assert "redirect" in llm.error("openai:m").message
    assert len(fake.calls) == 1


def test_a_dropped_connection_is_retried(fake, llm):
    fake.script(HangUp(), "done")
    assert llm.ask("openai:m").text == "done"


def test_a_slow_model_times_out(fake, llm):
    fake.delay = 30
    assert llm.error("openai:m", timeout=0.3).kind is ErrorKind.TIMED_OUT
    fake.delay = 0
    assert llm.ask("openai:m").text == "ok"


def test_retry_after_in_milliseconds_wins_over_seconds(fake, llm):
    fake.script(Raw(429, headers={"retry-after-ms": "200", "retry-after": "9"}), "done")
    llm.ask("openai:m")
    assert 0.2 <= sum(llm.waits) < 0.3


def test_calls_fail_at_once_until_a_long_retry_after_has_passed(fake, llm):
    fake.script(Refuse("rate_limited", retry_after=3600), "later")
    assert [llm.error("openai:m").kind for _ in range(2)] == [ErrorKind.RATE_LIMITED] * 2
    assert (len(fake.calls), llm.waits) == (1, [])
    llm.now += 3602
    assert llm.ask("openai:m").text == "later"


def test_one_rate_limit_holds_back_that_providers_other_calls_only(fake, llm):
    async def scenario():
        sleeping = []

        async def sleep(seconds):
            sleeping.append(seconds)
            await asyncio.Event().wait()

        llm._sleep = sleep
        waiting = []
        for count in (1, 2):
            waiting.append(asyncio.create_task(llm.models.complete("openai:m", Prompt(HELLO))))
            while len(sleeping) < count:
                await asyncio.sleep(0.005)
        await llm.models.complete("groq:m", Prompt(HELLO))
        for task in waiting:
            task.cancel()
        return sleeping

    fake.script(Refuse("rate_limited", retry_after=20), "fine")
    assert min(llm.run(asyncio.wait_for(scenario(), 10))) >= 20
    assert [call.provider for call in fake.calls] == ["openai", "groq"]


def test_queued_calls_never_go_out_after_the_quota_is_spent(fake, llm):
    llm.providers["openai"] = ProviderSettings(max_concurrency=2)
    fake.script(Refuse("quota"))
    assert {error.kind for error in ask_concurrently(llm, ["openai:m"] * 20)} == {ErrorKind.QUOTA}
    assert len(fake.calls) <= 2


def test_an_unreachable_server_is_given_up_on_and_then_fails_fast(llm, closed_port):
    llm.env["OLLAMA_HOST"] = f"127.0.0.1:{closed_port}"
    error = llm.error("ollama:m")
    assert error.kind is ErrorKind.UNREACHABLE
    assert f"127.0.0.1:{closed_port}" in error.message
    assert "ollama serve" in error.hint
    waited = sum(llm.waits)
    assert llm.error("ollama:m").kind is ErrorKind.UNREACHABLE
    assert 0 < sum(llm.waits) == waited < 5
    llm.now += 60
    llm.error("ollama:m")
    assert sum(llm.waits) > waited


def test_one_failed_connection_after_long_waits_does_not_stop_the_provider(fake, llm):
    fake.script(*[Refuse("rate_limited", retry_after=5)] * 3, Raw(407), "done")
    assert llm.ask("openai:m").text == "done"


def test_a_connection_that_hangs_is_given_up_on_within_seconds(llm):
    # A listener that never accepts leaves the TLS handshake unanswered.
    with socket.create_server(("127.0.0.1", 0)) as silent:
        llm.env["OPENAI_BASE_URL"] = f"https://127.0.0.1:{silent.getsockname()[1]}/v1"
        models = ModelClient(llm.env, {})
        started = time.perf_counter()
        for _ in range(20):
            with pytest.raises(ProviderError, match="cannot reach openai"):
                llm.run(models.complete("openai:m", Prompt(HELLO)))
        assert time.perf_counter() - started < 7
        llm.run(models.close())


def test_a_key_that_the_server_echoes_is_masked(fake, llm):
    llm.env["OPENAI_API_KEY"] = "plain-" + "wrong" * 3
    error = llm.error("openai:m")
    assert (error.kind, error.hint) == (ErrorKind.AUTH, "Check OPENAI_API_KEY.")
    assert "[masked]" in error.message
    assert "wrong" not in error.message


def test_loopback_is_never_proxied(fake, llm, closed_port, monkeypatch):
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        llm.env[name] = f"http://127.0.0.1:{closed_port}"
        monkeypatch.setenv(name, llm.env[name])
    assert llm.ask("openai:m").text == "ok"


def test_other_hosts_go_through_the_proxy(fake, llm, monkeypatch):
    # The fake plays the proxy, and is the origin too, so that no mistake can leave this machine.
    monkeypatch.setattr("agentgate.net.http.is_loopback", lambda host: False)
    with FakeProviders(lambda call: "by proxy") as proxy:
        llm.env["HTTP_PROXY"] = proxy.url
        assert llm.ask("openai:m").text == "by proxy"
    assert not fake.calls


def test_max_concurrency_holds_and_queueing_is_not_latency(fake, llm):
    llm.providers["openai"] = ProviderSettings(max_concurrency=2)
    fake.delay = 0.05
    started = time.perf_counter()
    answers = ask_concurrently(llm, ["openai:m"] * 20)
    assert fake.most_in_flight == 2
    assert 50 <= answers[-1].latency_ms < (time.perf_counter() - started) * 1000 / 2


def test_calls_run_side_by_side_on_kept_connections(fake, llm):
    arrived = asyncio.Barrier(64)

    async def answer(call):
        await asyncio.wait_for(arrived.wait(), 10)
        return "ok"

    fake.answer = answer
    for _ in range(3):
        assert {reply.text for reply in ask_concurrently(llm, ["openai:m"] * 64)} == {"ok"}
    assert len(fake.connections) == 64


def test_a_reply_that_is_compressed_twice_is_not_unpacked(fake, llm):
    said = b'{"choices": [{"message": {"content": "yes"}, "finish_reason": "stop"}]}'
    fake.answer = lambda call: Raw(200, gzip.compress(said), {"Content-Encoding": "gzip"})
    assert llm.ask("custom:m").text == "yes"
    fake.answer = lambda call: Raw(
        200, gzip.compress(gzip.compress(said)), {"Content-Encoding": "gzip, gzip"}
    )
    error = llm.error("custom:m")
    assert error.kind is ErrorKind.UNREADABLE and "compressed its reply" in error.message
