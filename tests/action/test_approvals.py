"""A pull request cannot weaken its own gate, and an approval clears only what it was given for."""

import json

from tests.action.scenario import BASELINE, BREAK, ECHO, HARMLESS, VERDICT, agent, config, rows
from tests.project import echo_cases

NO_BASE = {"run-base": "false"}
ONE_CASE_REMOVED = {"cases.jsonl": rows(echo_cases(3))}
POLITE = {"name": "polite", "assertions": [{"not_contains": "rude"}]}


def test_with_no_baseline_the_base_commit_is_read_and_not_run(scenario, tmp_path):
    scenario.fail_once("POST .*/statuses/.*", "GET .*/comments$")
    ran = tmp_path / "ran"
    judged = [*echo_cases(4), {"id": "judged", "input": "x", "checks": [{"judge": "Is kind."}]}]
    base = {
        "agent.py": agent(f"open('{ran}', 'w')"),
        "cases.jsonl": rows(judged),
        "agentgate.yaml": config(
            judge="anthropic:claude-haiku-4-5",
            agent={"type": "python", "function": "agent:answer", "env": {"A": "${NO_LONGER_SET}"}},
        ),
    }
    scenario.commit(base)
    cases = echo_cases(3)
    cases[0] |= {"input": "easy", "expected": "easy"}
    cases[1] |= {"known_failure": "later"}
    moved = {"agentgate.yaml": None, "other.yaml": config(gate={"self_approval": True, "report_only": True})}
    pull = scenario.pull(ECHO | moved | {"cases.jsonl": rows(cases)})
    scenario.hub.add_comment(1, f"/agentgate approve {pull.head_sha}", pull.author)
    step = scenario.run(pull, inputs=NO_BASE | {"config": "other.yaml"})
    assert (step.result, step.statuses) == ((5, "review"), {VERDICT: "failure"}), step.log
    for words in (
        "2 cases removed: `c3`, `judged`",
        "not comparable: `c0`",
        "known failure: `c1`",
        "`gate.self_approval` is turned on",
        "`gate.report_only` is turned on",
        f"`/agentgate approve {pull.head_sha}`",
    ):
        assert words in scenario.comment()
    assert not ran.exists()


def test_the_base_commits_policy_applies_when_the_baseline_is_behind(gated):
    gated.commit(ONE_CASE_REMOVED | {"agentgate.yaml": config(contracts=[POLITE])})
    tighter = config(contracts=[POLITE, POLITE | {"name": "more"}])
    more = {"agentgate.yaml": tighter, "cases.jsonl": rows([*echo_cases(3), *echo_cases(6)[4:]])}
    assert gated.run(gated.pull(more)).result == (0, "pass")
    assert gated.run(gated.pull({"agentgate.yaml": config()}, 2)).result == (5, "review")
    assert "`polite` is removed" in gated.comment(2) and "`c3`" not in gated.comment(2)


def test_a_base_that_cannot_be_read_is_not_taken_for_no_gate(scenario):
    scenario.commit(ECHO | {"agentgate.yaml": "suites: ["})
    assert scenario.run(scenario.pull(ECHO), inputs=NO_BASE).result == (5, "review")
    assert "could not be read" in scenario.comment()


def test_the_bases_hard_contract_holds_until_its_removal_is_approved(scenario):
    scenario.fail_once("POST .*/statuses/.*", "GET .*/comments$")
    cases = rows([{"id": "a", "input": "a", "checks": [{"contains": "a"}]}])
    scenario.run(scenario.commit(ECHO | {"cases.jsonl": cases, "agentgate.yaml": config(contracts=[POLITE])}))
    rude = {"agent.py": agent("text += ' rude'")}
    pull = scenario.pull(rude | {"agentgate.yaml": config()})
    assert scenario.run(pull).result == (1, "fail")
    assert "`polite (base)` is broken" in scenario.comment() and "removal is approved" in scenario.comment()
    scenario.comment_command(pull, "approve")
    assert scenario.status(pull) == "success"

    kept = scenario.pull(rude, 2)
    scenario.hub.add_comment(2, f"/agentgate accept {kept.head_sha}", "maintainer")
    assert scenario.run(kept).result == (1, "fail") and "/agentgate" not in scenario.comment(2)


def test_only_a_writers_approval_of_this_commit_clears_a_review(gated):
    hub = gated.hub
    old = gated.pull(ONE_CASE_REMOVED)
    hub.add_review(old, "maintainer")
    hub.add_comment(1, f"/agentgate approve {old.head_sha}", "maintainer")
    pull = gated.pull(HARMLESS)
    command = f"/agentgate approve {pull.head_sha}"
    hub.state.access |= {"helper[bot]": "write", "second": "admin"}
    for author in ("reader", "helper[bot]", pull.author, None):
        hub.add_comment(1, command, author)
    hub.add_comment(1, f"The agent printed:\n{command}", "maintainer")
    hub.add_comment(1, command, "maintainer").edits = 1
    hub.add_comment(1, command, "maintainer").through_app = True
    hub.add_comment(1, f"/agentgate approve {pull.head_sha[:7]}", "maintainer")
    hub.add_review(pull, "reader")
    hub.add_review(pull, "second")
    hub.add_review(pull, "second", "CHANGES_REQUESTED")
    gated.fail_once("GET .*/reviews", "GET .*/permission")
    first = gated.run(pull)
    assert first.result == (5, "review") and "No approval counts" not in first.warnings, first.log

    review = hub.add_review(pull, "maintainer")
    hub.add_review(pull, "maintainer", "COMMENTED")
    gated.fail_once("GET .*/zip", "POST .*/statuses")
    gated.follow_up(pull, "pull_request_review")
    status = hub.statuses(pull.head_sha)[VERDICT]
    assert (status.state, status.target_url.rpartition("/")[2]) == ("success", str(first.job.run.id))
    assert "approved by `maintainer`" in gated.comment() and "removed: `c3`" in gated.comment()

    review.state = "DISMISSED"
    # In the gate's own workflow, this job's check replaces the gate's.
    assert gated.run(pull, "pull_request_review").result == (5, "review")
    assert gated.status(pull) == "failure"

    hub.add_comment(1, f"/agentgate approve {pull.head_sha[:7]}\r\nThat case is obsolete.", "second")
    again = gated.run(pull, run=first.job.run, attempt=2)
    assert again.result == (0, "pass") and "approved by `second`" in gated.comment()
    [waiver] = json.loads((again.workspace / again.outputs["run-file"]).read_bytes())["waivers"]
    assert (waiver["by"], waiver["commit"]) == ("second", pull.head_sha)


def test_an_accepted_drop_holds_in_the_queue_and_on_main_and_covers_nothing_else(gated):
    pull = gated.pull(BREAK)
    assert gated.run(pull, inputs=NO_BASE).result == (1, "fail")
    assert f"`/agentgate accept {pull.head_sha}`" in gated.comment()
    gated.comment_command(pull, "approve")
    assert gated.status(pull) == "failure"
    gated.comment_command(pull, "accept")
    assert gated.status(pull) == "success" and "accepted by `maintainer`" in gated.comment()

    ahead = gated.hub.enqueue(pull, gated.merge(pull.head_sha))

    def queued_behind(files, number):
        other = gated.pull(files, number)
        commit = gated.hub.enqueue(other, gated.merge(other.head_sha, onto=ahead))
        return gated.run(commit, "merge_group", inputs=NO_BASE)

    gated.fail_once("GET .*/matching-refs", "GET .*/compare")
    harmless = queued_behind(HARMLESS, 2)
    assert (harmless.result, harmless.statuses) == ((0, "pass"), {VERDICT: "success"}), harmless.log
    shadow = {"agent/__init__.py": agent("if text in ('c1', 'c2'): return 'wrong'")}
    assert queued_behind(shadow, 3).result == (1, "fail")

    gated.fail_once("GET .*/commits/.*/pulls")
    main = gated.run(gated.squash_merge(pull))
    assert main.result == (0, "pass") and "accepted by `maintainer`" in main.summary, main.log
    assert not any("broken" in case for case in json.loads(main.artifacts[BASELINE]["run.json"])["cases"])


def test_an_owner_may_approve_their_own_work_and_the_queue_honours_it(gated):
    pull = gated.pull(ONE_CASE_REMOVED)
    pull.by, gated.hub.state.access["example"] = "example", "admin"
    gated.hub.add_comment(1, f"/agentgate approve {pull.head_sha}", "example")
    assert gated.run(pull).result == (0, "pass")
    assert gated.run(gated.hub.enqueue(pull, pull.merge_sha), "merge_group").result == (0, "pass")


def test_an_accepted_fall_in_a_score_does_not_fail_main(scenario):
    check = {"fuzzy": "a b c d e f g h i j", "method": "words", "threshold": 0.5}
    suite = {
        "name": "main",
        "score": "mean",
        "cases": [{"input": f"q{n}", "checks": [check]} for n in range(12)],
    }
    whole = {"agentgate.yaml": config(suites=[suite]), "agent.py": agent("text = 'a b c d e f g h i j'")}
    scenario.run(scenario.commit(whole))
    pull = scenario.pull({"agent.py": agent("text = 'a b c d e f g h'")})
    job = scenario.job(pull)
    scenario.hub.add_comment(1, f"/agentgate accept {pull.head_sha}", "maintainer")
    assert scenario.execute(job).result == (0, "pass") and "fell from 1.00 to 0.80" in scenario.comment()
    assert scenario.run(scenario.squash_merge(pull)).result == (0, "pass")


def test_an_accepted_broad_drop_does_not_cover_a_collapse_behind_it(scenario):
    scenario.run(scenario.commit(ECHO | {"cases.jsonl": rows(echo_cases(60))}))
    flaky = agent("if next(turn) % 7 < 2: return 'wrong'") + "turn = iter(range(10**6))\n"
    pull = scenario.pull({"agent.py": flaky})
    assert scenario.run(pull, inputs=NO_BASE).result == (1, "fail")
    scenario.comment_command(pull, "accept")
    assert scenario.status(pull) == "success"
    ahead = scenario.hub.enqueue(pull, scenario.merge(pull.head_sha))
    other = scenario.pull({"agent/__init__.py": agent("if text != 'c0': return 'wrong'")}, 2)
    behind = scenario.hub.enqueue(other, scenario.merge(other.head_sha, onto=ahead))
    assert scenario.run(behind, "merge_group", inputs=NO_BASE).result == (1, "fail")


def test_a_review_that_moved_to_a_later_commit_does_not_approve_it(gated):
    pull = gated.pull(ONE_CASE_REMOVED)
    gated.run(pull)
    review = gated.hub.add_review(pull, "maintainer")
    pull = gated.pull({"cases.jsonl": rows(echo_cases(1))})
    review.commit = pull.head_sha
    assert gated.run(pull).result == (5, "review")


def test_an_older_run_that_ends_late_leaves_the_newer_verdict(gated):
    pull = gated.pull({"agent.py": agent("if os.path.exists('flag') and text == 'c2': return 'wrong'")})
    late = gated.job(pull, inputs=NO_BASE)
    gated.run(gated.commit({"flag": "x"}))
    pull = gated.hub.pull(gated.merge(pull.head_sha), number=1, branch="change-1")
    assert gated.run(pull, inputs=NO_BASE).result == (1, "fail")
    assert gated.execute(late).result == (0, "pass")
    assert gated.status(pull) == "failure" and "1 case regressed" in gated.comment()
