"""Observes, records and replays the calls that an agent makes to its models and tools.

The calls reach agentgate through a proxy on the loopback interface, or are reported to it by scripts that
are loaded into the agent's process. `session.CaptureSession` is the entry point.
"""
