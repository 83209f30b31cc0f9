"""The GitHub Action: it reads the job's inputs, calls `agentgate.api`, and publishes the verdict.

Start with `main.py`. A job evaluates a change (`change_job`), measures a baseline (`baseline_job`), runs one
shard (`shard_job`), or publishes an earlier job's run again (`follow_up`).
"""
