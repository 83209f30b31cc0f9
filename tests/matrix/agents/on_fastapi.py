from fastapi import FastAPI
from threads import reply

app = FastAPI()


@app.post("/")
def ask(body: dict):
    return reply(body)
