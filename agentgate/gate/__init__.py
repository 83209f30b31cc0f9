"""The gate: from a run and its baseline to a verdict, or to the trials that are still needed for one.

The gate never calls the agent. The runner calls a gate's `assess`, makes the trials that it asks for, and
repeats until it asks for none; `decide` then gives the `Decision`. There are three gates:

- `change_gate.ChangeGate` evaluates a change against the baseline, by applying the `rules` package.
- `baseline_gate.BaselineGate` measures or updates the baseline on the default branch.
- `shards.ShardGate` asks for one machine's share of the first trials, and decides nothing.

The `analysis` package describes stored runs without gating them. The statistics are in `agentgate.stats`.
"""
