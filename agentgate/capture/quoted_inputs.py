"""Tells from a model request's text which trial it may be for.

A label can be wrong: a batch worker, or a request that serves those waiting behind it, calls the model for
several trials under one label. What gives that away, in any language, is another trial's input in the prompt.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from agentgate.canonical import Json

# A shorter input, such as "yes", is part of many texts by chance, so it counts only as a whole message.
_MIN_QUOTED_LENGTH = 8
_SEPARATOR = "\0"


@dataclass(frozen=True, slots=True)
class TurnTexts:
    """What agentgate has sent a server in one trial."""

    inputs: tuple[str, ...] = ()
    """The texts in this turn's input."""
    conversation: str = ""
    """Those texts and all the earlier messages."""

    @classmethod
    def read(cls, turn_input: Json, history: Json) -> "TurnTexts":
        return cls(tuple(_list_texts(turn_input)), join_texts([history, turn_input]))

    def is_quoted_in(self, prompt: str, *expected: str) -> bool:
        """Whether a prompt holds some of this turn's input that none of the `expected` texts explains."""
        return any(
            _holds(prompt, text) and not any(_holds(known, text) for known in expected)
            for text in self.inputs
        )

    def remove_from(self, prompt: str) -> str:
        """Return what a prompt holds besides this turn's input, such as instructions and examples."""
        for text in self.inputs:
            prompt = prompt.replace(_delimit(text), _SEPARATOR)
        return prompt


def join_texts(value: Json) -> str:
    """Return all the texts in a value as one, in which each can still be found whole."""
    return _SEPARATOR.join(["", *_list_texts(value), ""])


def _list_texts(value: Json) -> Iterator[str]:
    if isinstance(value, str) and value.strip():
        yield value.strip()
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _list_texts(item)


def _holds(joined: str, text: str) -> bool:
    return _delimit(text) in joined


def _delimit(text: str) -> str:
    return text if len(text) >= _MIN_QUOTED_LENGTH else f"{_SEPARATOR}{text}{_SEPARATOR}"
