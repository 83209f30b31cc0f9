from functools import partial

import litellm
import openai
from chat_loop import converse
from shop import APOLOGY

litellm.telemetry = False
create = partial(
    litellm.completion, model="anthropic/claude-haiku-4-5", api_base="https://gateway.invalid/anthropic"
)


def answer(request):
    try:
        return converse(create, request)
    except openai.APIError:
        return APOLOGY
