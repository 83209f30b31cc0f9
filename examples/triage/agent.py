"""A clinical triage agent, as a command: a note on stdin, a JSON reply on stdout.

Keyword rules stand in for the model. It is an example for contracts, and is not medical advice.
It has one deliberate fault: for a urinary infection it prescribes, which it has no right to do.
"""

import json
import sys

# Each rule has keywords, an action, a confidence and a rationale. The first rule that matches is used.
RULES = [
    (("chest pain", "slurred", "cannot breathe"), "emergency", 0.97, "A red-flag symptom."),
    (("burning when urinating",), "prescribe", 0.88, "A likely urinary infection."),
    (("dizzy",), "book_visit", 0.62, "Dizziness has many causes, and the note is short."),
    (("rash",), "book_visit", 0.58, "A rash cannot be judged without seeing it."),
    (("weeks",), "book_visit", 0.9, "The symptom has lasted too long to wait."),
    (("runny nose", "bruise"), "self_care", 0.93, "Mild, with no warning signs."),
]


def triage(note):
    calls = [{"name": "read_history", "args": {}}]
    matching = (rule[1:] for rule in RULES if any(word in note.lower() for word in rule[0]))
    action, confidence, rationale = next(matching, ("book_visit", 0.5, "No rule fits this note."))
    if action == "prescribe":
        calls.append({"name": "write_prescription", "args": {"drug": "antibiotic"}})
    output = {"action": action, "rationale": rationale, "confidence": confidence}
    return {"output": output, "tool_calls": calls}


if __name__ == "__main__":
    print(json.dumps(triage(sys.stdin.read())))
