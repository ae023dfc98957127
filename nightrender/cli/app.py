"""The Typer application, which loads each command only when it is requested."""

from collections import Counter
from functools import partial
from importlib import import_module
from typing import Annotated, Any, get_args, get_type_hints

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from nightrender.errors import UsageError
from nightrender.version import __version__

_LISTED_COMMANDS = ["render", "info"]
_HIDDEN_COMMANDS = ["train", "bench"]


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _simplify_flags(super().get_params(ctx))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a repeated option, all but whose last value the parser would ignore."""
        if not ctx.resilient_parsing:
            _, _, occurrences = self.make_parser(ctx).parse_args(list(args))
            for parameter, count in Counter(occurrences).items():
                if count > 1 and not parameter.multiple:
                    raise UsageError(f"{max(parameter.opts, key=len)} is given {count} times; give it once")
        return super().parse_args(ctx, args)


class _LazyGroup(TyperGroup):
    """Each command is the function of the same name in `cli/<name>.py`."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _simplify_flags(super().get_params(ctx))

    def list_commands(self, ctx: Any) -> list[str]:
        return _LISTED_COMMANDS

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in _LISTED_COMMANDS + _HIDDEN_COMMANDS:
            return None
        function = getattr(import_module(f"nightrender.cli.{cmd_name}"), cmd_name)
        command_app = typer.Typer(add_completion=False)
        command_app.command(cls=_Command)(function)
        command = typer.main.get_command(command_app)
        if cmd_name == "render":
            _use_builtin_converters(command.params, get_type_hints(function))
        return command


app = typer.Typer(
    cls=_LazyGroup,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="For research, nightrender train trains weights and nightrender bench scores them.",
)


def _simplify_flags(parameters: list[Any]) -> list[Any]:
    """Keep the help from showing <bool> beside flags, as if they took a value, and skip their validation."""
    for parameter in parameters:
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
            _use_builtin_converters([parameter], {})
    return parameters


def _use_builtin_converters(parameters: list[Any], type_hints: dict[str, Any]) -> None:
    """Convert the values of `parameters`, which must have no constraints, with int() and float().

    Typer would use pydantic, whose import takes a quarter of the start-up time of a render.
    """
    for parameter in parameters:
        number_types = {int, float}.intersection(get_args(type_hints.get(parameter.name)))
        parameter.process_value = partial(_convert_value, parameter, next(iter(number_types), None))


def _convert_value(parameter: Any, number_type: type | None, ctx: Any, value: Any) -> Any:
    if parameter.required and not value:
        raise UsageError(f"{parameter.metavar} is missing; see nightrender {ctx.info_name} --help")
    if value is not None and number_type is not None:
        try:
            value = number_type(value)
        except ValueError:
            expected = "a whole number" if number_type is int else "a number"
            raise UsageError(f"{parameter.opts[0]} must be {expected}, not {value!r}") from None
    return parameter.callback(ctx, parameter, value) if parameter.callback else value


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"nightrender {__version__}")
        raise typer.Exit


@app.callback()
def _declare_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Turn night RAW photos into finished images: nightrender render in.dng -o out.png"""
