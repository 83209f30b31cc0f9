"""An `http` agent behind TLS."""

from tests.capture.company_network import certificate_in, company
from tests.project import echo_cases


def test_the_certificate_is_checked_against_the_machines_roots(project, serve, tmp_path):
    agent = serve(lambda request: {"output": request.input})
    with company(agent, certificate_in(tmp_path), wants_a_certificate=False) as net:
        project.config(echo_cases(2), agent={"type": "http", "url": f"https://127.0.0.1:{net.port}/chat"})
        refused = project.cli("run")
        assert (refused.code, "certificate" in refused.out, agent.requests) == (3, True, [])
        assert project.run(SSL_CERT_FILE=net.certificate).code == 0
