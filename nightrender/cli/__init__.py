"""The command line. It only parses, calls and prints.

This module imports almost nothing, so that `main` handles a Ctrl-C that comes during the imports.
"""

import sys


def main() -> None:
    """Run the command line. Exit codes: 0 done, 1 a file failed, 2 wrong usage, 130 interrupted."""
    try:
        from nightrender.cli.process import protect_standard_streams, restore_interrupt

        with protect_standard_streams(), restore_interrupt():
            _run_command()
    except KeyboardInterrupt:
        try:  # noqa: SIM105  (contextlib may not have been imported yet)
            print("interrupted", file=sys.stderr)
        except OSError:
            pass
        sys.exit(130)


def _run_command() -> None:
    from nightrender.batch.worker_pool import WorkerPool
    from nightrender.cli.terminal import print_stderr
    from nightrender.errors import NightrenderError, UsageError

    try:
        with WorkerPool() as workers:
            if sys.argv[1:2] == ["render"] and not {"-h", "--help"} & set(sys.argv):
                workers.prestart_worker()
            from nightrender.cli.app import app

            app(prog_name="nightrender", obj=workers)
    except NightrenderError as error:
        print_stderr(f"error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
