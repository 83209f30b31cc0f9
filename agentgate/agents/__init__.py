"""The ways in which agentgate calls the agent under test.

Each value of `agent.type` in the config has one module here, which `registry` lists. `base` defines what
a running agent offers, and `settings` what the rest of agentgate can ask about a configured one.
"""
