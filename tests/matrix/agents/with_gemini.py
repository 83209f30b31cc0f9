"""The SDK runs the tools itself."""

import os

from google import genai
from google.genai import errors, types
from shop import APOLOGY, FUNCTIONS

if project := os.environ.get("GOOGLE_CLOUD_PROJECT"):
    client = genai.Client(vertexai=True, project=project, location=os.environ["GOOGLE_CLOUD_LOCATION"])
else:
    client = genai.Client()


def answer(request):
    config = types.GenerateContentConfig(tools=FUNCTIONS)
    chat = client.chats.create(model="gemini-3.5-flash-lite", config=config)
    try:
        if request["stream"]:
            return "".join(chunk.text or "" for chunk in chat.send_message_stream(request["text"]))
        return chat.send_message(request["text"]).text
    except errors.APIError:
        return APOLOGY
