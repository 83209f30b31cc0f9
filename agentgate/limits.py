"""Every limit on size and nesting, each far above real use."""

MB = 1024 * 1024

MAX_FILE_BYTES = 256 * MB
"""A config, a case file or a `recorded` agent's file."""

MAX_RUN_BYTES = 1024 * MB
"""A stored run or baseline."""

MAX_REPLY_BYTES = 10 * MB
"""One reply of an agent."""

MAX_PROXIED_BYTES = 32 * MB
"""One request or response that the proxy reads. A larger one is passed on unread."""

MAX_RECORDING_BYTES = 64 * MB
MAX_RECORDED_STEPS = 10_000
"""One case's recording."""

MAX_NESTING = 64
"""Lists and objects inside one another, in files and in replies."""

MAX_ALIASED_VALUES = 2_000_000
"""The values that a YAML file's aliases may add when they are written out."""

MAX_EXPECTED_CALLS = 500
"""The calls that one `tools` check may list."""

MAX_CONCURRENCY = 1024

MAX_REGEX_SECONDS = 1.0
"""One search with a user's pattern."""

MAX_STORED_TEXT = 4000
"""Characters of one text kept in a run. Checks always see the whole text."""

MAX_STORED_ITEMS = 200
"""Items of one list or object kept in a run."""
