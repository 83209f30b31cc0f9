"""Chat messages and their content parts: recognising them in a case's input, and reading them for a model."""

import re
from collections.abc import Iterable, Sequence

from agentgate.canonical import Json, as_text
from agentgate.llm.types import ProviderError
from agentgate.net.errors import ErrorKind
from agentgate.record import record
from agentgate.records.attachment import PDF_TYPE, Attachment

_ROLES = ("system", "developer", "user", "assistant", "tool")
_TEXT_TYPES = ("text", "input_text", "output_text")
_IMAGE_TYPES = ("image_url", "input_image", "image")
_PART_TYPES = (*_TEXT_TYPES, *_IMAGE_TYPES, "input_audio", "file", "input_file", "document", "video_url")
_DATA_URL = re.compile(r"data:([\w/+.-]+);base64,(.*)", re.DOTALL)


@record
class _File:
    """A file in a message, by its address or as a `data:` URL."""

    url: str

    @property
    def is_inline(self) -> bool:
        return self.url.startswith("data:")

    def split_data(self) -> tuple[str, str]:
        """Return the media type and the base64 data. Raises `ProviderError` if it has only an address."""
        if found := _DATA_URL.fullmatch(self.url):
            return found[1], found[2]
        raise ProviderError(ErrorKind.REFUSED, "this provider takes an image only as a base64 `data:` URL")


@record
class Image(_File):
    """An image in a message."""

    detail: str | None = None


@record
class Pdf(_File):
    """A PDF in a message, always as a `data:` URL."""

    name: str


ContentPart = str | Image | Pdf


def expand_conversation(
    messages: Sequence[dict[str, Json]], first_turn: int, attachments: Sequence[Attachment]
) -> list[dict[str, Json]]:
    """Return `expand_messages`, with the files in the turn at this index. Raises `AttachmentChanged`."""
    start, rest = expand_messages(messages[: first_turn + 1]), expand_messages(messages[first_turn + 1 :])
    if attachments and start[-1]["role"] != "user":
        # The input is itself a list of messages, which ends in another speaker's.
        start.append({"role": "user", "content": ""})
    return [*start[:-1], attach_files(start[-1], attachments), *rest]


def attach_files(message: dict[str, Json], attachments: Sequence[Attachment]) -> dict[str, Json]:
    """Return a user's message with the files after its content, as Chat Completions takes them.

    Raises `AttachmentChanged`.
    """
    if not attachments:
        return message
    parts = message.get("content") or []
    if isinstance(parts, str):
        parts = [{"type": "text", "text": parts}]
    return message | {"content": [*parts, *map(_build_file_part, attachments)]}


def _build_file_part(attachment: Attachment) -> Json:
    url = f"data:{attachment.media_type};base64,{attachment.read_base64()}"
    if attachment.media_type == PDF_TYPE:
        return {"type": "file", "file": {"filename": attachment.name, "file_data": url}}
    return {"type": "image_url", "image_url": {"url": url}}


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


def read_parts(content: Json) -> Sequence[ContentPart]:
    """Return the texts, images and PDFs in a message's content. Raises `ProviderError` for any other part."""
    if isinstance(content, str):
        return [content]
    return [_read_part(part) for part in content]


def _read_part(part: dict[str, Json]) -> ContentPart:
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
    file = part.get("file")
    if isinstance(file, dict) and str(file.get("file_data")).startswith(f"data:{PDF_TYPE};base64,"):
        return Pdf(file["file_data"], as_text(file.get("filename") or "document.pdf"))
    raise ProviderError(
        ErrorKind.REFUSED,
        f"the input's `{part['type']}` part cannot be sent, since only text, images and inline PDFs are",
        "Use an `http` agent with `api: openai`, which sends every part as it is written.",
    )


def _is_list_of(value: Json, key: str, allowed: Sequence[str]) -> bool:
    if not isinstance(value, list) or not value:
        return False
    return all(isinstance(item, dict) and len(item) > 1 and item.get(key) in allowed for item in value)
