"""An agent that calls its model through `curl`, which has no listener."""

from tests.capture.support import edit, install_curl_agent, plain_agent, record, steps

AGENT = """
    import subprocess
    line = Path("ask.sh").read_text()
    if os.environ.get("PASTES_URL"):
        line = line.replace("${OPENAI_BASE_URL:-$OWN_GATEWAY}", os.environ["OPENAI_BASE_URL"])
    subprocess.run(line, shell=True, check=True, capture_output=True)
    return chat(text)
"""


def test_a_call_that_goes_past_the_proxy_is_neither_recorded_nor_replayed_as_nothing(project, fake):
    plain_agent(project, AGENT)
    install_curl_agent(project)
    refused = project.cli("record", PASTES_URL="1", **fake.env)
    assert (refused.code, "the agent ran `curl`" in refused.text) == (3, True), refused.text

    record(project, fake)
    sent = len(fake.calls)
    assert (len(steps(project)), project.run("--replay").code, len(fake.calls)) == (2, 0, sent)

    bypassed = project.run("--replay", PASTES_URL="1", **fake.env)
    assert (bypassed.code, "the agent ran `curl`" in bypassed.text) == (4, True), bypassed.text

    edit(project, "agentgate.yaml", "version: 1", "version: 1\nobserve: {ignore: [curl]}")
    record(project, fake, PASTES_URL="1")
    assert project.run("--replay", PASTES_URL="1", **fake.env).code == 0
