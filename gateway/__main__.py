"""The entry point of `cedargate` and `python -m gateway`."""

from gateway import aliases


def run() -> None:
    # No other program runs in this process, so calls need not pay for the old keywords' wrappers.
    aliases.uninstall()
    from gateway.cli.main import main

    main()


if __name__ == "__main__":
    run()
