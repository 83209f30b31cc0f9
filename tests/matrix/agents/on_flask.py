from flask import Flask, request
from threads import reply

app = Flask(__name__)


@app.post("/")
def ask():
    return reply(request.json)
