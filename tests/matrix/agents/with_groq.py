from functools import partial

import groq
from chat_loop import converse
from shop import APOLOGY

create = partial(groq.Groq(max_retries=0).chat.completions.create, model="openai/gpt-oss-20b")


def answer(request):
    try:
        return converse(create, request)
    except groq.APIError:
        return APOLOGY
