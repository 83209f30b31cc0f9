"""Observes, records and replays the calls that an agent makes to its models and tools.

A listener inside each Python and Node process reports every request to `listener_server`. Other languages,
tool wrappers and spans reach `server`, a proxy on the loopback interface. Both hand what arrives to one
`dispatcher`. `session.CaptureSession` is the entry point.
"""
