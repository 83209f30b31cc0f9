"""Embeddings from a `local:` model."""

import asyncio
import math
import os
from pathlib import Path

import pytest

from agentgate.errors import UsageError
from agentgate.llm.client import ModelClient
from agentgate.llm.types import ProviderError
from agentgate.net.errors import ErrorKind
from tests.oracles import missing

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
# These variables let the command find the cache that the fixture filled.
HUB_SETTINGS = ("HF_", "HOME", "XDG_CACHE_HOME", "SSL_CERT_")


@pytest.fixture(scope="module")
def folder():
    try:
        from huggingface_hub import hf_hub_download

        hf_hub_download(REPOSITORY, "onnx/model.onnx")
        return Path(hf_hub_download(REPOSITORY, "tokenizer.json")).parent
    except Exception as error:
        missing(f"{REPOSITORY} cannot be downloaded ({type(error).__name__})")


def embed(model, texts, **options):
    return asyncio.run(ModelClient({}, {}, **options).embed(model, texts))


def cosine(left, right):
    return sum(a * b for a, b in zip(left, right, strict=True))


def test_a_repository_puts_a_paraphrase_near_and_another_subject_far(folder):
    texts = ["Your money is on its way back.", "We have refunded your payment.", "Penguins eat fish.", ""]
    (first, paraphrase, other, empty), tokens = embed(f"local:{REPOSITORY}", texts)
    assert cosine(first, paraphrase) > 0.4 > 0.2 > cosine(first, other)
    assert (len(first), math.hypot(*empty)) == (384, pytest.approx(1))
    assert tokens.input > 20


def test_a_folder_reads_a_long_text_to_its_end(folder):
    start = "The order was shipped on time. " * 100
    texts = [start + "Penguins eat fish. " * 100, start + "The invoice is overdue. " * 100]
    vectors, _ = embed(f"local:{folder.name}", texts, folder=folder.parent)
    assert cosine(*vectors) < 0.9


def test_similar_grades_a_run_from_the_command_line(folder, project):
    project.env |= {name: value for name, value in os.environ.items() if name.startswith(HUB_SETTINGS)}
    project.agent("return text")
    check = {"similar": "Your refund is on its way."}
    replies = {"near": "The refund is on the way to you.", "far": "Penguins eat fish."}
    cases = [{"id": name, "input": text, "checks": [check]} for name, text in replies.items()]
    project.config(cases, embeddings=f"local:{REPOSITORY}")
    result = project.run("--runs", "1")
    near, far = (case["trials"][0] for case in project.stored()["cases"])
    assert (result.code, near["outcome"], far["outcome"]) == (1, "passed", "failed"), result.text
    assert near["score"] > 0.8 > 0.2 > far["score"]


def test_embedding_does_not_block_the_event_loop(folder):
    async def turns():
        work = asyncio.create_task(ModelClient({}, {}).embed(f"local:{folder}", ["text"] * 20))
        count = 0
        while not work.done():
            count += 1
            await asyncio.sleep(0.001)
        return count

    assert asyncio.run(turns()) > 5


def test_a_folder_without_a_model_is_an_error_and_never_a_fallback(tmp_path):
    with pytest.raises(ProviderError, match=r"has no tokenizer\.json") as raised:
        embed(f"local:{tmp_path}", ["text"])
    assert raised.value.kind is ErrorKind.NO_SUCH_MODEL


def test_a_path_that_does_not_exist_is_not_looked_up_online():
    with pytest.raises(UsageError, match="neither a folder nor"):
        ModelClient({}, {}).require("local:./nonesuch", embeddings=True)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("agentgate.llm.local.find_spec", lambda module: None)
    with pytest.raises(UsageError, match="`embeddings` extra"):
        ModelClient({}, {}).require(f"local:{REPOSITORY}", embeddings=True)
