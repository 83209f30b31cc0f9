import os
import signal
import sys
from contextlib import suppress


def main() -> None:
    # Outside a command's console there is nothing to clean up, and click would exit with 1, which is `fail`.
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: os._exit(4))
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115, PTH123 - it was closed
    from agentgate.cli.main import main as commands
    from agentgate.open_files import raise_open_file_limit

    raise_open_file_limit()

    try:
        commands()
    except OSError as error:
        # Such as `--help` on a full disk. Python would try to write it again as it exits.
        with suppress(OSError):
            os.write(2, f"error: {error.strerror}\n".encode())
        os._exit(3)


if __name__ == "__main__":
    main()
