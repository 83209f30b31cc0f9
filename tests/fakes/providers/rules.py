"""What several providers' formats have in common."""

from tests.fakes.providers.story import Call, Refuse


def demand(condition, message):
    if not condition:
        raise Refuse("bad_request", message)


def only(body, allowed, message):
    for key in body:
        demand(key in allowed.split(), message.format(key))


def text_of(content):
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def take_messages(call: Call, messages):
    turns = [{"role": it["role"], "content": text_of(it.get("content"))} for it in messages]
    call.system = "\n\n".join(it["content"] for it in turns if it["role"] in ("system", "developer"))
    call.messages = [it for it in turns if it["role"] not in ("system", "developer")]


def tool(declaration, schema_key="parameters"):
    return {
        "name": declaration["name"],
        "description": declaration.get("description", ""),
        "parameters": declaration.get(schema_key),
    }


def listed(texts):
    return [texts] if isinstance(texts, str) else texts


def nodes(schema):
    """A schema and every schema inside it."""
    if isinstance(schema, dict):
        yield schema
        named = [it for key in ("properties", "$defs") for it in schema.get(key, {}).values()]
        for child in (*named, *schema.get("anyOf", ()), schema.get("items")):
            yield from nodes(child)


def bearer(call: Call):
    scheme, _, key = call.headers.get("authorization", "").partition(" ")
    return key if scheme == "Bearer" else None


def retry_header(refusal: Refuse):
    return {} if refusal.retry_after is None else {"retry-after": f"{refusal.retry_after:g}"}
