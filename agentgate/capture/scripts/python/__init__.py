"""The listener that runs inside a Python agent and reports its outgoing calls to agentgate.

`site/sitecustomize.py` loads this folder under the name `agentgate_listener`. It runs on the agent's own
interpreter (3.8 or later) and uses only the standard library. What is loaded at start-up (`startup`, `link`,
`context`, `hooks`, `children`) imports nothing slow, which rules out `typing`, `json` and `functools`.
"""
