"""The cases kept from a tiny model's drafts must load and be able to fail. The drafts are printed."""

from tests.real_model.test_llama_cpp import AGENT, MODEL, PROMPT


def test_only_usable_cases_are_kept(project, providers):
    project.write("prompt.md", PROMPT)
    agent = AGENT | {"prompt": "prompt.md"}
    project.config([{"input": "Where is the shop?", "expected": "Oslo"}], agent=agent, providers=providers)
    result = project.cli("generate", "--json", "--model", MODEL, "--count", "2", "--max-tokens", "150")
    print(result.text)
    found = result.json
    assert result.code == (0 if len(found["cases"]) == 2 else 4)
    assert 2 <= found["model_calls"] <= 4
    assert len(found["cases"]) + len(found["rejected"]) + found["duplicates"] == found["model_calls"]
    assert bool(found["cases"]) == (project / "evals/generated.yaml").exists()
    if found["cases"]:
        project.config("evals/generated.yaml", agent=agent, providers=providers)
        assert project.cli("validate", "--strict").code == 0
