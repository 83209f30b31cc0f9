"""Embeddings from a `local:` model, which is a folder or a Hugging Face repository and runs on this machine.

The heavy libraries are imported by `encoder`, and only when the first text is embedded.
"""

import asyncio
import re
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from agentgate.errors import UsageError
from agentgate.llm.types import ProviderError
from agentgate.logs import get_logger
from agentgate.memory import raise_if_out_of_memory
from agentgate.net.errors import ErrorKind
from agentgate.redact import Redactor

if TYPE_CHECKING:
    from agentgate.llm.encoder import SentenceEncoder

logger = get_logger(__name__)

_REQUIRED_MODULES = ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")
_REPOSITORY_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_REQUIRED_FILES_HINT = "It needs tokenizer.json, and model.onnx or onnx/model.onnx."


class LocalEmbedder:
    """Runs one local model in a worker thread. Creating it raises `UsageError` if it could never load."""

    def __init__(self, name: str, folder: Path) -> None:
        missing = [module for module in _REQUIRED_MODULES if find_spec(module) is None]
        if missing:
            raise UsageError(
                f"local:{name} needs agentgate's `embeddings` extra, and {missing[0]} is not installed",
                hint="Install it beside agentgate:\n  pip install onnxruntime 'tokenizers>=1'",
            )
        self._name = name
        self._source: Path | str = name
        if (folder / name).is_dir():
            self._source = folder / name
        elif not _REPOSITORY_ID.fullmatch(name):
            raise UsageError(
                f"local:{name} is neither a folder nor a Hugging Face repository",
                hint=f"Name one like local:Xenova/all-MiniLM-L6-v2. {_REQUIRED_FILES_HINT}",
            )
        self._encoder: SentenceEncoder | None = None
        self._load_failure = ""
        # ONNX Runtime already uses every core, and the model must be loaded only once.
        self._lock = asyncio.Lock()

    async def embed(self, texts: Sequence[str]) -> tuple[list[list[float]], int]:
        """Return the vectors and the number of tokens read. Raises `ProviderError`."""
        async with self._lock:
            if self._load_failure:
                raise ProviderError(ErrorKind.NO_SUCH_MODEL, self._load_failure, _REQUIRED_FILES_HINT)
            return await asyncio.to_thread(self._embed_blocking, texts)

    def _embed_blocking(self, texts: Sequence[str]) -> tuple[list[list[float]], int]:
        # The libraries behind the encoder raise plain `Exception`s, so nothing narrower can be caught.
        try:
            from agentgate.llm.encoder import SentenceEncoder

            if self._encoder is None:
                logger.debug("Loading the local embedding model %s", self._source)
                self._encoder = SentenceEncoder(self._source)
        except Exception as error:
            raise_if_out_of_memory(error)
            self._load_failure = self._describe_failure("cannot be loaded", error)
            raise ProviderError(ErrorKind.NO_SUCH_MODEL, self._load_failure, _REQUIRED_FILES_HINT) from None
        try:
            encoded = [self._encoder.encode(text) for text in texts]
        except Exception as error:
            raise_if_out_of_memory(error)
            raise ProviderError(ErrorKind.UNREADABLE, self._describe_failure("failed", error)) from None
        return [vector for vector, _ in encoded], sum(token_count for _, token_count in encoded)

    def _describe_failure(self, what_happened: str, error: Exception) -> str:
        first_line = Redactor()(str(error)).strip().partition("\n")[0]
        return f"local:{self._name} {what_happened}: {first_line or type(error).__name__}"
