"""Running the command line in-process, so that torch is imported only once."""

import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

from nightrender.cli import main


class Result(NamedTuple):
    code: int
    output: str
    errors: str


def run_command(*arguments):
    output, errors, code = io.StringIO(), io.StringIO(), 0
    with patch.object(sys, "argv", ["nightrender", *map(str, arguments)]):
        try:
            with redirect_stdout(output), redirect_stderr(errors):
                main()
        except SystemExit as exit_request:
            code = exit_request.code
    return Result(code, output.getvalue(), errors.getvalue())
