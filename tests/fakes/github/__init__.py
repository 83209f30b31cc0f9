"""A stateful GitHub on loopback. Start with `hub.FakeGitHub`."""
