import sys


def main() -> None:
    try:
        from agentgate.cli.main import main as commands
    except KeyboardInterrupt:
        sys.exit(4)
    commands()


if __name__ == "__main__":
    main()
