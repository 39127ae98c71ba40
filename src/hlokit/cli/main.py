"""The `hlo` command. A subcommand's file is imported only when it is called."""

from __future__ import annotations

import importlib
from typing import Any

import click

from hlokit.cli.diagnostics import ReportingCommand
from hlokit.errors import suggestion

_SUBCOMMANDS = (
    *("run", "print", "convert", "verify", "opt", "extract", "reduce", "bisect", "precision"),
    *("diverge", "activations"),
    *("ls", "diff", "stats", "memory", "collectives", "lint", "view", "compile", "inline-tables"),
)


class _Subcommands(ReportingCommand, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_SUBCOMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _SUBCOMMANDS:
            return None
        module = importlib.import_module(f"hlokit.cli.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if not (args[0] in _SUBCOMMANDS or args[0].startswith("-") or ctx.resilient_parsing):
            ctx.fail(f"there is no command '{args[0]}'{suggestion(args[0], _SUBCOMMANDS)}")
        return super().resolve_command(ctx, args)


@click.group(cls=_Subcommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hlokit")
def main() -> None:
    """Read, check, run, edit and debug XLA's HLO."""
