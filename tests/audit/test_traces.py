"""A traced call evaluates contracts, so it is in the audit log too."""

from tests.audit.support import contracted, entries, of_type


def test_a_trace_is_logged_under_the_contract_that_a_run_has(tmp_path):
    project = contracted(tmp_path)
    project.run()
    assert project.cli("trace", "--input", "wipe", "--no-checks").code == 0
    assert project.cli("trace", "--input", "wipe").code == 1
    log = entries((project / ".agentgate/audit/audit-000001.jsonl").read_bytes())
    [trace], (ran, traced) = of_type(log, "trace"), of_type(log, "evaluations")
    assert (traced["trace"], traced["failure_mode"]) == (trace["trace"], "hard_fail")
    assert traced["contract_version"] == ran["contract_version"]
    assert traced["evaluations"][0]["assertions"][0]["observed"] == "wipe"
    assert "about 1 run" in project.cli("verify").out
