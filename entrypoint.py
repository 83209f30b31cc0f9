"""The script that starts the GitHub Action, both in its container and on the host."""

import os
import signal
import sys

if __name__ == "__main__":
    # A job that is cancelled during the imports has nothing to publish or clean up.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os._exit(3))
    from agentgate.supervisor import exit_if_out_of_memory

    with exit_if_out_of_memory():
        from agentgate.action.main import main

        sys.exit(main())
