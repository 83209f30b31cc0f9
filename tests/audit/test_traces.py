"""A traced call evaluates contracts, so it is in the audit log too."""

from tests.audit.support import entries_of_type, make_project_with_contract, parse_log


def test_a_trace_is_logged_with_the_same_contract_version_as_a_run(tmp_path):
    project = make_project_with_contract(tmp_path)
    project.run()
    assert project.cli("trace", "--input", "wipe", "--no-checks").code == 0
    assert project.cli("trace", "--input", "wipe").code == 1
    log = parse_log((project / ".agentgate/audit/audit-000001.jsonl").read_bytes())
    [trace], (ran, traced) = entries_of_type(log, "trace"), entries_of_type(log, "evaluations")
    assert (traced["trace"], traced["failure_mode"]) == (trace["trace"], "hard_fail")
    assert traced["contract_version"] == ran["contract_version"]
    assert traced["evaluations"][0]["assertions"][0]["observed"] == "wipe"
    assert "about 1 run" in project.cli("verify").out
