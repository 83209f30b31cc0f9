"""Threads that were started beforehand do the work, so nothing ties a model call to its request."""

from queue import Queue
from threading import Thread

from flask import Flask, request
from threads import reply

app = Flask(__name__)
jobs = Queue()


def work():
    while True:
        body, answers = jobs.get()
        answers.put(reply(body))


for _ in range(8):
    Thread(target=work, daemon=True).start()


@app.post("/")
def ask():
    answers = Queue()
    jobs.put((request.json, answers))
    return answers.get()
