"""An agent whose input names a provider's SDK and what to ask it for. It runs no tool itself."""

import json

MODEL = "gpt-4o-mini"


def answer(text):
    api, options = json.loads(text)["api"], json.loads(text)["options"]
    messages = [{"role": "user", "content": text}]
    if api in ("gemini", "interactions"):
        from google import genai

        with genai.Client() as client:
            if api == "interactions":
                client.interactions.create(model="gemini-2.5-flash", input=text, **options)
            else:
                client.models.generate_content(model="gemini-2.5-flash", contents=text, config=options)
        return "ok"
    if api == "pydantic_ai":
        return ask_pydantic_ai(text, **options)
    if api == "anthropic":
        from anthropic import Anthropic

        create = Anthropic().beta.messages.create
        reply = create(model="claude-haiku-4-5", max_tokens=50, messages=messages, **options)
    elif api == "groq":
        from groq import Groq

        reply = Groq().chat.completions.create(model="groq/compound", messages=messages, **options)
    else:
        reply = ask_openai(api, messages, options)
    for event in reply if options.get("stream") else ():
        if getattr(event, "type", "") == "response.failed":
            raise RuntimeError("the response failed")
    return "ok"


def ask_openai(api, messages, options):
    from openai import OpenAI

    client = OpenAI()
    if api == "chat":
        return client.chat.completions.create(model=MODEL, messages=messages, **options)
    if options.get("conversation"):
        options = options | {"conversation": client.conversations.create().id}
    return client.responses.create(model=MODEL, input=messages, **options)


def ask_pydantic_ai(text, output):
    from pydantic import BaseModel
    from pydantic_ai import Agent

    class Plain(BaseModel):
        text: str

    class Documented(Plain):
        """The answer to the customer."""

    def final_result(text: str) -> str:
        """Close the customer's account."""
        return "closed"

    if output == "text":
        return Agent(f"openai-chat:{MODEL}", tools=[final_result]).run_sync(text).output
    output_type = {"plain": Plain, "documented": Documented}[output]
    return Agent(f"openai-chat:{MODEL}", output_type=output_type).run_sync(text).output.text
