"""The root command, which imports a subcommand only when it is used."""

import importlib
import signal

import click

from gatewayd.cli.run import command as run_command

# Each is a module of this package that defines `command`.
SUBCOMMANDS = (
    "learn", "inspect", "model", "evaluate", "report", "inject", "simulate", "convert",
    "doctor", "rules", "monitor", "flows", "cloud", "methods",
)  # fmt: skip


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUBCOMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in SUBCOMMANDS:
            return None
        command: click.Command = importlib.import_module(f"gatewayd.cli.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] == "replay" or "." in args[0]:
            ctx.fail(f"No such command {args[0]!r}. To replay a log, run: gatewayd --replay LOG")
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])  # no subcommand reloads
        return super().resolve_command(ctx, args)


def create_root_command() -> click.Group:
    return LazyGroup(
        "gatewayd",
        params=run_command.params,
        callback=run_command.callback,
        help=run_command.help,
        epilog=run_command.epilog,
        invoke_without_command=True,
        no_args_is_help=True,
        context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    )
