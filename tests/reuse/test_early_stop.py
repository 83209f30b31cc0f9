"""A run that stopped early can be finished, although the cases that it left out have replays."""

from tests.reuse.shop import RUDE_PROMPT, Shop, configure

CASES = [
    {"id": f"c{number}", "input": f"c{number}", "checks": [{"contains": "fine"}]} for number in range(30)
]


def test_resume_runs_the_cases_whose_tapes_diverged_but_starts_a_replayed_run_anew(tmp_path, fake):
    shop = Shop(tmp_path, fake)
    config = configure({"cases": CASES}, concurrency=1)
    shop.change(config=config)
    shop.baseline()
    assert shop.watch("run")[1] == set()
    assert "had finished" in shop.cli("run", "--resume").text

    shop.change(RUDE_PROMPT, config=config)
    result, live = shop.watch("run")
    assert (result.causes, len(live)) == (["regression", "stopped_early"], 6), result.text
    result, _ = shop.watch("run", "--resume")
    assert result.code == 1 and "stopped_early" not in result.causes, result.text
