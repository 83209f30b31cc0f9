"""The limits on the size of untrusted input, and on how much of it a run stores."""

MB = 1024 * 1024

MAX_FILE_BYTES = 256 * MB
"""The size of a config, a case file or a `recorded` agent's file."""

MAX_RUN_BYTES = 1024 * MB
"""The size of a stored run or baseline."""

MAX_REPLY_BYTES = 10 * MB
"""The size of one reply of an agent."""

MAX_STREAM_EVENTS = 200_000
"""The number of events in one streamed reply of an agent."""

MAX_PROXIED_BYTES = 32 * MB
"""The size of one request or response that the proxy reads. A larger one is passed on unread."""

MAX_RECORDING_BYTES = 64 * MB
MAX_RECORDED_STEPS = 10_000
"""The size of one case's recording, and the number of steps in it."""

MAX_TAPE_BYTES = 8 * MB
"""The size of the model's replies in one trial's tape. A trial with more is not reused."""

MAX_FIXTURE_BYTES = 256 * MB
MAX_FIXTURE_FILES = 20_000
"""The size of an environment's `files`, which are copied for every trial, and their number."""

MAX_NESTING = 64
"""How deeply lists and objects may be nested, in files and in replies."""

MAX_ALIASED_VALUES = 2_000_000
"""The number of values that a YAML file's aliases may add when they are expanded."""

MAX_EXPECTED_CALLS = 500
"""The number of calls that one `tools` check may list."""

MAX_JUDGED_CALL_CHARACTERS = 300_000
"""The length of one trial's tool calls and results that a judge is shown. They are never shortened."""

MAX_ATTACHMENT_BYTES = 20 * MB
MAX_ATTACHMENTS = 20
"""The size of one case's attachments together, and their number."""

MAX_MOCK_ENTRIES = 500
"""The number of entries in the mock of one tool."""

MAX_REPLY_SHOWN_TO_USER = 20_000
"""The number of characters of one reply that a simulated user is shown."""

MAX_CONCURRENCY = 1024
"""The number of calls in flight at once."""

MAX_REGEX_SECONDS = 1.0
"""The time for one search with a user's pattern."""

MAX_STORED_TEXT = 4000
"""The number of characters of one text that a run stores. Checks always see the whole text."""

MAX_STORED_ITEMS = 200
"""The number of items of one list or object that a run stores."""

MAX_STORED_STATE_VALUES = 5000
"""The number of values of one trial's end state that a run stores."""
