"""A sentence encoder on ONNX Runtime. Importing this needs the `embeddings` extra."""

import json
from importlib import import_module
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, LocalEntryNotFoundError
from huggingface_hub.utils.tqdm import disable_progress_bars
from tokenizers import Tokenizer

from agentgate.canonical import Json, clean

_USUAL_WINDOW = 256


class Encoder:
    def __init__(self, source: Path | str) -> None:
        """`source` is a folder, or the id of a repository."""
        disable_progress_bars()
        tokenizer = Tokenizer.from_file(_file(source, "tokenizer.json"))
        window = _settings(source, "sentence_bert_config.json").get("max_seq_length") or (
            tokenizer.truncation.max_length if tokenizer.truncation else _USUAL_WINDOW
        )
        tokenizer.padding = tokenizer.truncation = None
        self._tokenizer = tokenizer.compile()
        # Each window needs the special tokens that the tokenizer puts around a whole text.
        bare, framed = self._ids("a"), self._tokenizer.encode("a").ids
        start = framed.index(bare[0])
        self._before, self._after = framed[:start], framed[start + len(bare) :]
        self._room = window - len(framed) + len(bare)
        self._first_token = _settings(source, "1_Pooling/config.json").get("pooling_mode_cls_token", False)
        runtime = import_module("onnxruntime")  # It ships no types.
        runtime.disable_telemetry_events()
        model = _file(source, "onnx/model.onnx", "model.onnx")
        self._session = runtime.InferenceSession(str(model), providers=["CPUExecutionProvider"])
        self._inputs = [entry.name for entry in self._session.get_inputs()]

    def encode(self, text: str) -> tuple[list[float], int]:
        """A vector of length one, and the number of tokens read.

        A long text is read window by window: cut off, its end could say anything unnoticed.
        """
        ids = self._ids(clean(text))
        parts = [ids[start : start + self._room] for start in range(0, len(ids) or 1, self._room)]
        windows = [self._before + part + self._after for part in parts]
        total = sum(self._pooled(window) * len(window) for window in windows)
        length = np.linalg.norm(total)
        if not 0 < length < np.inf:
            raise ValueError("the model gave no usable vector")
        return (total / length).tolist(), sum(map(len, windows))

    def _ids(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def _pooled(self, ids: list[int]) -> Json:
        row = np.array([ids], dtype=np.int64)
        feed = {"input_ids": row, "attention_mask": np.ones_like(row), "token_type_ids": np.zeros_like(row)}
        output = self._session.run(None, {name: feed[name] for name in self._inputs})[0][0]
        if output.ndim == 1:
            return output
        return output[0] if self._first_token else output.mean(axis=0)


def _file(source: Path | str, *names: str) -> Path:
    """The first of these files that the model has."""
    for name in names:
        path = source / name if isinstance(source, Path) else _download(source, name)
        if path and path.is_file():
            return path
    raise FileNotFoundError(f"it has no {' or '.join(names)}")


def _download(repository: str, name: str) -> Path | None:
    try:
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


def _settings(source: Path | str, name: str) -> Json:
    try:
        return json.loads(_file(source, name).read_bytes())
    except FileNotFoundError:
        return {}
