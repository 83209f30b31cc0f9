"""The loopback proxy between an agent and its models and tools: it observes, records and replays."""
