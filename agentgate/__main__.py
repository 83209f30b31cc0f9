"""The entry point of the `agentgate` program and of `python -m agentgate`."""

import os
import signal
import sys
from contextlib import suppress


def main() -> None:
    """Prepare the process, then run the command that the arguments name."""
    # Until a command opens its console there is nothing to clean up, so a signal exits at once with 4
    # (`incomplete`). Left to click it would exit with 1, which means that the agent got worse.
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: os._exit(4))
    if sys.stderr is None:
        # The process was started with standard error closed.
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115, PTH123

    from agentgate.supervisor import exit_if_out_of_memory, supervise_if_memory_is_limited

    with exit_if_out_of_memory():
        supervise_if_memory_is_limited()
        _run_program()


def _run_program() -> None:
    from agentgate.cli.main import main as program
    from agentgate.net.fast_import import skip_default_aiohttp_roots
    from agentgate.open_files import raise_open_file_limit

    skip_default_aiohttp_roots()
    raise_open_file_limit()
    try:
        program()
    except OSError as error:
        # For example, `--help` on a full disk. A normal exit would try to flush the same output again.
        with suppress(OSError):
            os.write(2, f"error: {error.strerror}\n".encode())
        os._exit(3)


if __name__ == "__main__":
    main()
