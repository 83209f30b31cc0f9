"""Chat messages and their content parts: recognising them in a case's input, and reading them for a model."""

import re
from collections.abc import Iterable, Sequence

from agentgate.canonical import Json, as_text
from agentgate.llm.types import ProviderError
from agentgate.net.errors import ErrorKind
from agentgate.record import record

_ROLES = ("system", "developer", "user", "assistant", "tool")
_TEXT_TYPES = ("text", "input_text", "output_text")
_IMAGE_TYPES = ("image_url", "input_image", "image")
_PART_TYPES = (*_TEXT_TYPES, *_IMAGE_TYPES, "input_audio", "file", "input_file", "document", "video_url")
_DATA_URL = re.compile(r"data:([\w/+.-]+);base64,(.*)", re.DOTALL)


@record
class Image:
    """An image in a message, by its address or as a `data:` URL."""

    url: str
    detail: str | None = None

    @property
    def is_inline(self) -> bool:
        return self.url.startswith("data:")

    def split_data(self) -> tuple[str, str]:
        """Return the media type and the base64 data. Raises `ProviderError` if it has only an address."""
        if found := _DATA_URL.fullmatch(self.url):
            return found[1], found[2]
        raise ProviderError(ErrorKind.REFUSED, "this provider takes an image only as a base64 `data:` URL")


def expand_messages(messages: Iterable[dict[str, Json]]) -> list[dict[str, Json]]:
    """Return the messages as a chat API takes them, with each content as text or as content parts.

    A user's turn that is itself a list of messages is replaced by those.
    """
    expanded = []
    for message in messages:
        content = message["content"]
        if message["role"] == "user" and _is_list_of(content, "role", _ROLES):
            expanded += content
        elif message["role"] != "assistant" and _is_list_of(content, "type", _PART_TYPES):
            expanded.append(message)
        else:
            expanded.append(message | {"content": as_text(content)})
    return expanded


def join_text_parts(content: Json) -> Json:
    """Return content as text if it has nothing else, and otherwise as its list of parts."""
    if _is_list_of(content, "type", _TEXT_TYPES):
        return "\n".join(as_text(part.get("text", part)) for part in content)
    if _is_list_of(content, "type", _PART_TYPES):
        return content
    return "" if content is None else as_text(content)


def read_parts(content: Json) -> Sequence[str | Image]:
    """Return the texts and images in a message's content. Raises `ProviderError` for any other part."""
    if isinstance(content, str):
        return [content]
    return [_read_part(part) for part in content]


def _read_part(part: dict[str, Json]) -> str | Image:
    if part["type"] in _TEXT_TYPES and isinstance(part.get("text"), str):
        return str(part["text"])
    source = part.get("image_url") or part.get("source") or part.get("image")
    if part["type"] in _IMAGE_TYPES:
        if isinstance(source, str):
            return Image(source, part.get("detail"))
        if isinstance(source, dict) and isinstance(source.get("url"), str):
            return Image(source["url"], source.get("detail"))
        if isinstance(source, dict) and source.keys() >= {"media_type", "data"}:
            return Image(f"data:{source['media_type']};base64,{source['data']}")
    raise ProviderError(
        ErrorKind.REFUSED,
        f"the input's `{part['type']}` part cannot be sent, since only text and images are",
        "Use an `http` agent with `api: openai`, which sends every part as it is written.",
    )


def _is_list_of(value: Json, key: str, allowed: Sequence[str]) -> bool:
    if not isinstance(value, list) or not value:
        return False
    return all(isinstance(item, dict) and len(item) > 1 and item.get(key) in allowed for item in value)
