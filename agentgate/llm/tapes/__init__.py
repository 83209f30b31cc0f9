"""Makes and plays tapes, whoever saw the calls: `capture` for an agent's process, or the `prompt` agent.

`taping` is the entry point. Nothing in this package touches the network.
"""
