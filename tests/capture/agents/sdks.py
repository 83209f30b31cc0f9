"""One two-step agent on each official SDK, none of which knows of agentgate. The input names which."""

import json

import anthropic
import groq
import ollama
import openai
from google import genai
from google.genai import types

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
FUNCTION = {"name": "weather", "description": "The weather.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]


def weather(city: str) -> str:
    """The weather."""
    return f"Sunny in {city}"


def on_chat(messages, stream):
    completions = openai.OpenAI().chat.completions
    while True:
        request = {"model": "gpt-4o-mini", "messages": messages, "tools": TOOLS}
        if stream:
            with completions.stream(**request, stream_options={"include_usage": True}) as events:
                message = events.get_final_completion().choices[0].message
        else:
            message = completions.create(**request).choices[0].message
        if not message.tool_calls:
            return message.content
        [call] = message.tool_calls
        result = weather(**json.loads(call.function.arguments))
        messages += [message, {"role": "tool", "tool_call_id": call.id, "content": result}]


def on_responses(items, stream):
    responses = openai.OpenAI().responses
    while True:
        request = {"model": "gpt-4o-mini", "input": items, "tools": [{"type": "function", **FUNCTION}]}
        if stream:
            with responses.stream(**request) as events:
                response = events.get_final_response()
        else:
            response = responses.create(**request)
        call = next((item for item in response.output if item.type == "function_call"), None)
        if call is None:
            return response.output_text
        result = weather(**json.loads(call.arguments))
        items += [call, {"type": "function_call_output", "call_id": call.call_id, "output": result}]


def on_anthropic(messages, stream):
    client, tools = anthropic.Anthropic(), [{"name": "weather", "input_schema": SCHEMA}]
    while True:
        request = {"model": "claude-haiku-4-5", "max_tokens": 99, "messages": messages, "tools": tools}
        if stream:
            with client.messages.stream(**request) as events:
                [block] = events.get_final_message().content
        else:
            [block] = client.messages.create(**request).content
        if block.type == "text":
            return block.text
        result = {"type": "tool_result", "tool_use_id": block.id, "content": weather(**block.input)}
        messages += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [result]}]


def on_gemini(messages, stream):
    with genai.Client() as client:
        tool = types.Tool(function_declarations=[{"name": "weather", "parameters_json_schema": SCHEMA}])
        chat, said = client.chats.create(model="gemini-2.5-flash", config={"tools": [tool]}), "Weather?"
        while True:
            replies = list(chat.send_message_stream(said)) if stream else [chat.send_message(said)]
            calls = [call for reply in replies for call in reply.function_calls or ()]
            if not calls:
                return "".join(reply.text or "" for reply in replies)
            said = types.Part.from_function_response(
                name="weather", response={"it": weather(**calls[0].args)}
            )


def on_groq(messages, stream):
    while True:
        reply = groq.Groq().chat.completions.create(
            model="llama-3.3-70b-versatile", messages=messages, tools=TOOLS, stream=stream
        )
        parts = [chunk.choices[0].delta for chunk in reply] if stream else [reply.choices[0].message]
        calls = [call for part in parts for call in part.tool_calls or ()]
        if not calls:
            return "".join(part.content or "" for part in parts)
        result = weather(**json.loads("".join(call.function.arguments for call in calls)))
        messages.append({"role": "tool", "tool_call_id": calls[0].id, "content": result})


def on_ollama(messages, stream):
    while True:
        reply = ollama.Client().chat("qwen3", messages, tools=TOOLS, stream=stream)
        parts = [chunk.message for chunk in (reply if stream else [reply])]
        calls = [call for part in parts for call in part.tool_calls or ()]
        if not calls:
            return "".join(part.content for part in parts)
        messages.append({"role": "tool", "content": weather(**calls[0].function.arguments)})


def answer(text):
    name, _, stream = text.partition("-")
    return globals()[f"on_{name}"]([{"role": "user", "content": "Weather?"}], bool(stream))
