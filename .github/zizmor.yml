rules:
  unpinned-uses:
    config:
      policies:
        # Release tags, as in the workflows that the README asks users to copy.
        "actions/*": ref-pin
        "mamba-org/setup-micromamba": ref-pin
        "*": hash-pin
  # It asks for `uses: $/`, which not every runner knows yet.
  self-repository:
    disable: true
