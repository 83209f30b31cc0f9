"""A sentence encoder on ONNX Runtime. Importing this needs the `embeddings` extra."""

import json
from importlib import import_module
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from tokenizers import Tokenizer

from agentgate.canonical import Json, clean

_USUAL_WINDOW = 256


class Encoder:
    def __init__(self, source: Path | str) -> None:
        """`source` is a folder, or the id of a repository."""
        self._tokenizer = Tokenizer.from_file(str(_file(source, "tokenizer.json")))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(
            _settings(source, "sentence_bert_config.json").get("max_seq_length")
            or (self._tokenizer.truncation or {}).get("max_length", _USUAL_WINDOW)
        )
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
        first = self._tokenizer.encode(clean(text))
        windows = [first, *first.overflowing]
        total = sum(self._pooled(window.ids) * len(window.ids) for window in windows)
        length = np.linalg.norm(total)
        if not 0 < length < np.inf:
            raise ValueError("the model gave no usable vector")
        return (total / length).tolist(), sum(len(window.ids) for window in windows)

    def _pooled(self, ids: list[int]) -> Json:
        row = np.array([ids], dtype=np.int64)
        feed = {"input_ids": row, "attention_mask": np.ones_like(row), "token_type_ids": np.zeros_like(row)}
        output = self._session.run(None, {name: feed[name] for name in self._inputs})[0][0]
        if output.ndim == 1:
            return output
        return output[0] if self._first_token else output.mean(axis=0)


def _file(source: Path | str, *names: str) -> Path:
    """The first of these files that the model has."""
    cause = ""
    for name in names:
        try:
            path = source / name if isinstance(source, Path) else Path(hf_hub_download(source, name))
        except EntryNotFoundError as error:
            cause = f" ({type(error).__name__})"
            continue
        if path.is_file():
            return path
    raise FileNotFoundError(f"cannot get {' or '.join(names)}{cause}")


def _settings(source: Path | str, name: str) -> Json:
    try:
        return json.loads(_file(source, name).read_bytes())
    except FileNotFoundError:
        return {}
