"""Removes a model's reasoning from a reply, so that what it only considered is never taken for its answer."""

import re
from contextlib import suppress

from agentgate import canonical
from agentgate.canonical import Json

_NAMES = r"(?:[a-z]{2,8}:)?think|thinking|thoughts?|reasoning|scratchpad|inner_monologue"
_OPENING = (
    rf"<(?i:{_NAMES})(?: [^<>\n]{{0,200}})?(?<!/)>|\[THINK\]|◁think▷|<\|channel\|>analysis<\|message\|>"
    r"|<\|(?:begin_of_thought|START_THINKING)\|>|<\|channel>thought"
)
_CLOSING = (
    rf"</(?i:{_NAMES}) ?>|\[/THINK\]|◁/think▷|<\|channel\|>final<\|message\|>"
    r"|<\|(?:end_of_thought|END_THINKING)\|>|<channel\|>|(?m:^\.\.\.done thinking\.$)"
)
# Every tag above holds one of these marks and one of these words, which are far quicker to search for.
_TAG_MARKS = ("<", "[", "◁", "...done")
_TAG_WORDS = ("think", "thought", "reasoning", "scratchpad", "monologue", "channel")
# A prompt asks for these tags, so the application may well show its users what is in them.
_PROMPTED_TAG = re.compile(r"(?i)</?(?:thoughts?|reasoning|scratchpad|inner_monologue)\b")
# A tag in Markdown code, in quotes, or between the words of a sentence is being talked about, not used.
_TAG_OR_MENTION = (
    r"```[\w+-]*\n(?:[^`]++|`(?!``))*+(?<=\s)```(?!\w)|`[^`\n]+`"
    rf"""|(?<=["'“‘])(?:{_OPENING}|{_CLOSING})(?=["'”’])"""
    rf"|(?<=\w )(?:{_OPENING}|{_CLOSING})(?= [a-z]+ ?[a-z]|[.,;:)])"
    rf"|(?P<opening>{_OPENING})|(?P<closing>{_CLOSING})"
)
_ANSWER_MARKERS = re.compile(r"<\|(?:return|(?:begin|end)_of_solution|(?:START|END)_RESPONSE)\|>")
_TAG_START = re.compile(rf"[<\[◁]\\*/?\??(?:{_NAMES})|\|channel|_(?:thought|thinking)\\*\|", re.IGNORECASE)
_REASONING_TYPES = (
    "thinking", "redacted_thinking", "reasoning", "reasoning_content", "redacted-reasoning", "reasoning_text",
    "thought", "think",
)  # fmt: skip
_TEXT_TYPES = ("text", "output_text")
_BLOCK_LIST_KEY = re.compile(
    "(?i)content|parts|blocks|output|items|message|answer|reply|response|result|reasoning"
)
# A block of reasoning has one of these, which tells it from a user's own item whose type is "reasoning".
_REASONING_KEYS = {*_REASONING_TYPES, "text", "content", "summary", "data", "encrypted_content"}


def strip_reasoning(text: str, *, only_hidden: bool = False) -> str:
    """Return a text without what stands between think tags.

    Many chat templates write the opening tag themselves, so a lone closing tag ends reasoning that began
    with the text. A lone opening tag begins reasoning that was cut off. With `only_hidden`, a tag
    such as `<reasoning>`, which is no model's own, stays with its text.
    """
    if not _may_hold_tag(text):
        return text
    # These are slow to compile, and most runs never need them.
    tag_or_mention = re.compile(_TAG_OR_MENTION)
    closing_tag = re.compile(_CLOSING)
    kept: list[str] = []
    start = position = 0
    while tag := tag_or_mention.search(text, position):
        position = tag.end()
        if only_hidden and _PROMPTED_TAG.match(tag[0]):
            continue
        if tag["closing"]:
            kept.clear()
            start = position
        elif tag["opening"]:
            kept.append(text[start : tag.start()])
            closing = closing_tag.search(text, position)
            start = position = closing.end() if closing else len(text)
    if not start:
        return text
    return _ANSWER_MARKERS.sub("", "".join(kept) + text[start:]).strip()


def _may_hold_tag(text: str) -> bool:
    return any(map(text.__contains__, _TAG_MARKS)) and any(map(text.casefold().__contains__, _TAG_WORDS))


def remove_reasoning(value: Json, *, only_hidden: bool = False) -> Json:
    """Return a JSON value without think tags and blocks of reasoning, at any depth.

    A list of content blocks that held only reasoning and text becomes that text.
    """
    if isinstance(value, str):
        return _remove_from_text(value, only_hidden)
    if isinstance(value, dict):
        return {key: _remove_from_field(key, item, only_hidden) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    kept = [item for item in value if not _is_reasoning_block(item)]
    if len(kept) < len(value) and all(map(is_text_block, kept)):
        return strip_reasoning("".join(block["text"] for block in kept), only_hidden=only_hidden)
    return [remove_reasoning(item, only_hidden=only_hidden) for item in kept]


def blank_reasoning(value: Json) -> Json:
    """Return a JSON value in which a block of reasoning keeps only its type, so that no position changes."""
    if isinstance(value, list):
        return [
            {"type": item.get("type")} if _is_reasoning_block(item) else blank_reasoning(item)
            for item in value
        ]
    if isinstance(value, dict):
        return {key: blank_reasoning(item) for key, item in value.items()}
    return remove_reasoning(value)


def is_text_block(item: Json) -> bool:
    """Return whether an item of a message's content is text, in any provider's format."""
    if not isinstance(item, dict) or not isinstance(item.get("text"), str):
        return False
    return item.get("type") in _TEXT_TYPES or item.keys() <= {"text", "thoughtSignature"}


def mentions_reasoning_tag(text: str) -> bool:
    """Return whether a text or a pattern names a tag that `strip_reasoning` removes."""
    return bool(_TAG_START.search(text))


def _remove_from_field(key: str, value: Json, only_hidden: bool) -> Json:
    """A list under a name of the user's own, such as `steps`, holds data, unless it has a block of text."""
    if isinstance(value, list) and not _BLOCK_LIST_KEY.search(key) and not _has_typed_text(value):
        return [remove_reasoning(item, only_hidden=only_hidden) for item in value]
    return remove_reasoning(value, only_hidden=only_hidden)


def _has_typed_text(items: list[Json]) -> bool:
    return any(isinstance(item, dict) and item.get("type") in _TEXT_TYPES for item in items)


def _remove_from_text(text: str, only_hidden: bool) -> str:
    if text.lstrip().startswith(("{", "[")) and re.search(f"(?i){_NAMES}|channel", text):
        # JSON stays valid only if each text in it is treated on its own.
        with suppress(ValueError):
            document = canonical.parse(text)
            cleaned = remove_reasoning(document, only_hidden=only_hidden)
            return text if cleaned == document else canonical.as_text(cleaned)
    return strip_reasoning(text, only_hidden=only_hidden)


def _is_reasoning_block(item: Json) -> bool:
    if not isinstance(item, dict):
        return False
    if item.get("thought") is True or item.keys() == {"reasoningContent"}:
        return True
    return item.get("type", item.get("part_kind")) in _REASONING_TYPES and bool(item.keys() & _REASONING_KEYS)
