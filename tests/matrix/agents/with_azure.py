from functools import partial

import openai
from chat_loop import converse
from shop import APOLOGY

create = partial(openai.AzureOpenAI(max_retries=0).chat.completions.create, model="gpt-4o-mini")


def answer(request):
    try:
        return converse(create, request, stream_options={"include_usage": True})
    except openai.APIError:
        return APOLOGY
