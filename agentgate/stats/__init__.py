"""The statistics behind the gate: pure functions of counts and numbers, using only the standard library.

Nothing here knows about runs, checks or reports; `agentgate.gate` translates those into numbers. Start with
`regression`, the sequential test of whether an agent got worse. docs/method.md explains the methods and
lists in full the works that these modules cite by author and year.

Terms used throughout:

- `alpha` is a significance level: the highest accepted probability of a false alarm.
- `wanted` maps the index of a case to the number of extra trials that a test asks for. A sequential test
  is called again with the new results until it wants none.
- A *sweep* is one trial of every case.
- `retention` is the share of its passes that a worse agent keeps: 0.8 turns a pass rate of 90% into 72%.
- A *pair* is one trial of a case on the base commit and one on the head, made side by side.
"""
