"""A job that runs out of memory."""

from tests.action.scenario import agent


def test_it_is_an_error_and_a_re_run_keeps_the_finished_trials(gated, tmp_path):
    calls = tmp_path / "calls"
    tight = tmp_path / "tight"
    tight.touch()
    log = f"print(text, file=open({str(calls)!r}, 'a'))\n    "
    body = f"if text == 'c2' and os.path.exists({str(tight)!r}): time.sleep(2); bytes(1 << 50)"
    pull = gated.pull({"agent.py": agent(log + body)})
    first = gated.run(pull)
    assert first.result == (3, "error") and "Traceback" not in first.log, first.log
    assert "Out of memory" in gated.comment()
    tight.unlink()
    again = gated.run(pull, run=first.job.run, attempt=2)
    assert again.result == (0, "pass"), again.log
    assert [calls.read_text().split().count(case) for case in ("c0", "c2")] == [1, 2]
