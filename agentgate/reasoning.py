"""Removes a model's reasoning from a reply, so that what it only considered is never taken for its answer."""

import re
from contextlib import suppress

from agentgate import canonical
from agentgate.canonical import Json

_NAMES = r"(?:seed:)?think|thinking|thought|reasoning"
# A tag straight after a backtick is being talked about, not used.
_TAG = re.compile(
    rf"(?<!`)(?:<(?P<end>/?)(?i:{_NAMES})>|[\[◁](?P<other_end>/?)(?:THINK\]|think▷)"
    r"|<\|channel\|>(?:analysis|(?P<final>final))<\|message\|>)"
)
_TAG_START = re.compile(rf"[<\[◁]\\*/?\??(?:{_NAMES})|\|channel", re.IGNORECASE)
_REASONING_TYPES = ("thinking", "redacted_thinking", "reasoning", "reasoning_content", "redacted-reasoning")
_TEXT_TYPES = ("text", "output_text")
# A block of reasoning has one of these, which tells it from a user's own item whose type is "reasoning".
_REASONING_KEYS = {*_REASONING_TYPES, "text", "content", "summary", "data", "encrypted_content"}


def strip_reasoning(text: str) -> str:
    """Return a text without what stands between think tags.

    Many chat templates write the opening tag themselves, so a lone closing tag ends reasoning that began
    with the text. A lone opening tag begins reasoning that was cut off.
    """
    kept: list[str] = []
    position = 0
    is_reasoning = False
    for tag in _TAG.finditer(text):
        is_end = bool(tag["end"] or tag["other_end"] or tag["final"])
        if is_end and not is_reasoning:
            kept.clear()
        elif not is_reasoning:
            kept.append(text[position : tag.start()])
        is_reasoning = not is_end
        position = tag.end()
    if not position:
        return text
    if not is_reasoning:
        kept.append(text[position:].removesuffix("<|return|>"))
    return "".join(kept).strip()


def remove_reasoning(value: Json) -> Json:
    """Return a JSON value without think tags and blocks of reasoning, at any depth.

    A list of content blocks that held only reasoning and text becomes that text.
    """
    if isinstance(value, str):
        return _remove_from_text(value)
    if isinstance(value, dict):
        return {key: remove_reasoning(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    kept = [item for item in value if not _is_reasoning_block(item)]
    if len(kept) < len(value) and all(map(is_text_block, kept)):
        return strip_reasoning("".join(block["text"] for block in kept))
    return list(map(remove_reasoning, kept))


def is_text_block(item: Json) -> bool:
    """Return whether an item of a message's content is text, in any provider's format."""
    if not isinstance(item, dict) or not isinstance(item.get("text"), str):
        return False
    return item.get("type") in _TEXT_TYPES or item.keys() <= {"text", "thoughtSignature"}


def mentions_reasoning_tag(text: str) -> bool:
    """Return whether a text or a pattern names a tag that `strip_reasoning` removes."""
    return bool(_TAG_START.search(text))


def _remove_from_text(text: str) -> str:
    if text.lstrip().startswith(("{", "[")) and re.search("(?i)think|thought|reasoning|channel", text):
        # JSON stays valid only if each text in it is treated on its own.
        with suppress(ValueError):
            document = canonical.parse(text)
            cleaned = remove_reasoning(document)
            return text if cleaned == document else canonical.as_text(cleaned)
    return strip_reasoning(text)


def _is_reasoning_block(item: Json) -> bool:
    if not isinstance(item, dict):
        return False
    if item.get("thought") is True or item.keys() == {"reasoningContent"}:
        return True
    return item.get("type", item.get("part_kind")) in _REASONING_TYPES and bool(item.keys() & _REASONING_KEYS)
