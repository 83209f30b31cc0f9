"""Every limit on size and nesting, each far above real use."""

MB = 1024 * 1024

FILE_BYTES = 256 * MB
"""A config, a case file or a `recorded` agent's file."""

RUN_BYTES = 1024 * MB
"""A stored run or baseline."""

REPLY_BYTES = 10 * MB
"""One reply of an agent."""

PROXIED_BYTES = 32 * MB
"""One request or response that the proxy reads. A larger one is passed on unread."""

RECORDING_BYTES = 64 * MB
RECORDED_STEPS = 10_000
"""One case's recording."""

NESTING = 64
"""Lists and objects inside one another, in files and in replies."""

ALIASED_VALUES = 2_000_000
"""The values that a YAML file's aliases may add when they are written out."""

EXPECTED_CALLS = 500
"""The calls that one `tools` check may list."""

CONCURRENCY = 1024

REGEX_SECONDS = 1.0
"""One search with a user's pattern."""

STORED_TEXT = 4000
"""Characters of one text kept in a run. Checks always see the whole text."""

STORED_ITEMS = 200
"""Items of one list or object kept in a run."""
