"""The contents of `agentgate.yaml` as types, with its JSON Schema and its placeholders."""
