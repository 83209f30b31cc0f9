"""What the action's container runs."""

import sys

from agentgate.action.main import main

if __name__ == "__main__":
    sys.exit(main())
