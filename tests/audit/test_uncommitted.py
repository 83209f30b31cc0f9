"""The audit log and bundles say when the code that ran differs from its commit."""

from tests.audit.support import entries_of_type, make_project_with_contract, parse_log


def test_the_log_and_the_bundle_say_that_the_code_was_not_committed(tmp_path):
    project = make_project_with_contract(tmp_path)
    project.write(".gitignore", "__pycache__\n")
    project.commit()
    project.cli("keygen", "--out", "key")
    project.run()
    project.write("tools/new.py", "")
    project.run()
    project.commit()
    project.agent("return {'action': text, 'confidence': 1}")
    project.git("add", "agent.py")
    project.run()
    log = parse_log((project / ".agentgate/audit/audit-000001.jsonl").read_bytes())
    assert [run["uncommitted"] for run in entries_of_type(log, "run")] == [False, True, True]
    assert "uncommitted changes" in project.cli("export", "--key", "key", "--out", "bundle.zip").err
    assert "uncommitted changes" in project.cli("verify", "bundle.zip", "--public-key", "key.pub").out
