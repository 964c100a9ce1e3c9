"""The process entry point: sets up signals, and turns a user's error into one line."""

import signal
import sys

EXIT_INTERRUPTED = 128 + signal.SIGINT


def main() -> None:
    # A reload requested during start-up stays pending until the live gateway has its handler.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    try:
        _run_command()
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
    except ImportError as error:
        # An extension module reports an interrupted initialisation as a failed import.
        if isinstance(error.__context__, KeyboardInterrupt):
            sys.exit(EXIT_INTERRUPTED)
        raise


def _run_command() -> None:
    from gatewayd.cli.root import create_root_command
    from gatewayd.common.errors import UserError

    try:
        create_root_command().main(prog_name="gatewayd")
    except UserError as error:
        sys.exit(f"gatewayd: {error}")
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        sys.exit(f"gatewayd: {prefix}{error.strerror or error}")
