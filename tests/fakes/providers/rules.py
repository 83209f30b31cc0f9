"""Helpers with which the fake providers read and validate requests."""

from tests.fakes.providers.types import Call, Refuse


def require(condition, message):
    if not condition:
        raise Refuse("bad_request", message)


def require_known_keys(body, allowed, message):
    for key in body:
        require(key in allowed.split(), message.format(key))


def extract_text(content):
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def read_messages(call: Call, messages):
    turns = [{"role": it["role"], "content": extract_text(it.get("content"))} for it in messages]
    call.system = "\n\n".join(it["content"] for it in turns if it["role"] in ("system", "developer"))
    call.messages = [it for it in turns if it["role"] not in ("system", "developer")]


def read_tool(declaration, schema_key="parameters"):
    return {
        "name": declaration["name"],
        "description": declaration.get("description", ""),
        "parameters": declaration.get(schema_key),
    }


def as_list(texts):
    return [texts] if isinstance(texts, str) else texts


def walk_schema(schema):
    """A schema and every schema inside it."""
    if isinstance(schema, dict):
        yield schema
        named = [it for key in ("properties", "$defs") for it in schema.get(key, {}).values()]
        for child in (*named, *schema.get("anyOf", ()), schema.get("items")):
            yield from walk_schema(child)


def read_bearer_token(call: Call):
    scheme, _, key = call.headers.get("authorization", "").partition(" ")
    return key if scheme == "Bearer" else None


def build_retry_header(refusal: Refuse):
    return {} if refusal.retry_after is None else {"retry-after": f"{refusal.retry_after:g}"}
