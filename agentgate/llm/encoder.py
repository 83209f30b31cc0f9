"""Turns a text into an embedding with a sentence-transformer model on ONNX Runtime, for `local:` models.

Importing this module needs the `embeddings` extra.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, LocalEntryNotFoundError
from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars
from tokenizers import Tokenizer

from agentgate.canonical import Json, clean

_DEFAULT_WINDOW_TOKENS = 256


class SentenceEncoder:
    """A loaded model. `source` is a folder, or the id of a Hugging Face repository."""

    def __init__(self, source: Path | str) -> None:
        tokenizer = Tokenizer.from_file(_find_file(source, "tokenizer.json"))
        window_size = _find_window_size(source, tokenizer)
        tokenizer.padding = tokenizer.truncation = None
        self._tokenizer = tokenizer.compile()

        # Each window needs the special tokens that the tokenizer puts around a whole text.
        bare = self._tokenize("a")
        framed = self._tokenizer.encode("a").ids
        start = framed.index(bare[0])
        self._prefix_tokens = framed[:start]
        self._suffix_tokens = framed[start + len(bare) :]
        self._text_tokens_per_window = window_size - len(framed) + len(bare)

        pooling = _read_settings(source, "1_Pooling/config.json")
        self._pools_first_token = pooling.get("pooling_mode_cls_token", False)

        runtime = import_module("onnxruntime")  # A plain import would need type stubs, which it lacks.
        runtime.disable_telemetry_events()
        model_file = _find_file(source, "onnx/model.onnx", "model.onnx")
        self._session = runtime.InferenceSession(str(model_file), providers=["CPUExecutionProvider"])
        self._input_names = [model_input.name for model_input in self._session.get_inputs()]

    def encode(self, text: str) -> tuple[list[float], int]:
        """Return a vector of length one, and the number of tokens read.

        A long text is read window by window, and the windows are averaged. If it were cut off, its end could
        say anything unnoticed.
        """
        token_ids = self._tokenize(clean(text))
        step = self._text_tokens_per_window
        chunks = [token_ids[start : start + step] for start in range(0, len(token_ids) or 1, step)]
        windows = [self._prefix_tokens + chunk + self._suffix_tokens for chunk in chunks]
        total = sum(self._embed_window(window) * len(window) for window in windows)
        length = np.linalg.norm(total)
        if not 0 < length < np.inf:
            raise ValueError("the model gave no usable vector")
        return (total / length).tolist(), sum(map(len, windows))

    def _tokenize(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def _embed_window(self, token_ids: list[int]) -> Json:
        row = np.array([token_ids], dtype=np.int64)
        inputs = {"input_ids": row, "attention_mask": np.ones_like(row), "token_type_ids": np.zeros_like(row)}
        output = self._session.run(None, {name: inputs[name] for name in self._input_names})[0][0]
        if output.ndim == 1:
            return output  # The model has pooled its tokens itself.
        if self._pools_first_token:
            return output[0]
        return output.mean(axis=0)


def _find_window_size(source: Path | str, tokenizer: Tokenizer) -> int:
    """Return the most tokens that the model reads at once."""
    configured: int | None = _read_settings(source, "sentence_bert_config.json").get("max_seq_length")
    if configured:
        return configured
    if tokenizer.truncation:
        return tokenizer.truncation.max_length
    return _DEFAULT_WINDOW_TOKENS


def _read_settings(source: Path | str, name: str) -> Json:
    try:
        return json.loads(_find_file(source, name).read_bytes())
    except FileNotFoundError:
        return {}


def _find_file(source: Path | str, *names: str) -> Path:
    """Return the first of these files that the model has, downloading it if need be."""
    for name in names:
        path = source / name if isinstance(source, Path) else _download(source, name)
        if path and path.is_file():
            return path
    raise FileNotFoundError(f"it has no {' or '.join(names)}")


def _download(repository: str, name: str) -> Path | None:
    """Return the cached copy of a repository's file, or None if the repository has no such file."""
    try:
        with _hide_progress_bars():
            return Path(hf_hub_download(repository, name))
    except LocalEntryNotFoundError as error:
        # A mirror's plain 404 arrives this way too.
        if isinstance(error.__cause__, HfHubHTTPError) and error.__cause__.response.status_code == 404:
            return None
        # Taking a lost connection for an absent file could change the pooling, and with it every score.
        if try_to_load_from_cache(repository, name) is None:
            raise ConnectionError(f"{name} cannot be downloaded and is not in the cache") from None
        return None
    except EntryNotFoundError:
        return None


@contextmanager
def _hide_progress_bars() -> Iterator[None]:
    """The library's switch is process-wide, so it is put back for a program that embeds agentgate."""
    if are_progress_bars_disabled():
        yield
        return
    disable_progress_bars()
    try:
        yield
    finally:
        enable_progress_bars()
