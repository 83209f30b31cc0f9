"""`local:` embeddings, from a folder or a Hugging Face repository."""

import asyncio
import re
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from agentgate.errors import UsageError
from agentgate.llm.types import ProviderError
from agentgate.net.errors import ErrorKind
from agentgate.redact import Redactor

if TYPE_CHECKING:
    from agentgate.llm.encoder import Encoder

_EXTRA = ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_LAYOUT = "It needs tokenizer.json, and model.onnx or onnx/model.onnx."


class LocalModel:
    def __init__(self, name: str, folder: Path) -> None:
        if missing := [module for module in _EXTRA if find_spec(module) is None]:
            raise UsageError(
                f"local:{name} needs agentgate's `embeddings` extra, and {missing[0]} is not installed",
                hint="Install it beside agentgate:\n  pip install onnxruntime 'tokenizers>=1'",
            )
        self._name = name
        self._source: Path | str = folder / name if (folder / name).is_dir() else name
        if isinstance(self._source, str) and not _REPOSITORY.fullmatch(name):
            raise UsageError(
                f"local:{name} is neither a folder nor a Hugging Face repository",
                hint=f"Name one like local:Xenova/all-MiniLM-L6-v2. {_LAYOUT}",
            )
        self._encoder: Encoder | None = None
        self._failure = ""
        # ONNX Runtime already uses every core, and the model must be loaded only once.
        self._turn = asyncio.Lock()

    async def embed(self, texts: Sequence[str]) -> tuple[list[list[float]], int]:
        """The vectors, and the number of tokens read."""
        async with self._turn:
            if self._failure:
                raise ProviderError(ErrorKind.NO_SUCH_MODEL, self._failure, _LAYOUT)
            return await asyncio.to_thread(self._embed, texts)

    def _embed(self, texts: Sequence[str]) -> tuple[list[list[float]], int]:
        # The libraries behind this raise plain `Exception`s.
        try:
            from agentgate.llm.encoder import Encoder

            self._encoder = self._encoder or Encoder(self._source)
        except Exception as error:
            self._failure = self._describe("cannot be loaded", error)
            raise ProviderError(ErrorKind.NO_SUCH_MODEL, self._failure, _LAYOUT) from None
        try:
            encoded = [self._encoder.encode(text) for text in texts]
        except Exception as error:
            raise ProviderError(ErrorKind.UNREADABLE, self._describe("failed", error)) from None
        return [vector for vector, _ in encoded], sum(count for _, count in encoded)

    def _describe(self, what: str, error: Exception) -> str:
        cause = Redactor()(str(error)).strip().partition("\n")[0]
        return f"local:{self._name} {what}: {cause or type(error).__name__}"
