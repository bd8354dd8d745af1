"""`bisect-model targets`: list, install and remove targets."""

from typing import Annotated

import typer

from bisect_tool.cli.common import make_app
from bisect_tool.errors import UsageError

app = make_app("List the targets with their options, or install or remove one.")
Name = Annotated[str, typer.Argument(metavar="NAME[==VERSION]")]


@app.callback(invoke_without_command=True)
def show(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        from bisect_tool.ui.console import make_console
        from bisect_tool.ui.targets import target_list

        make_console().print(target_list())


@app.command()
def install(target: Name) -> None:
    """Make a target's environment now, instead of on first use."""
    from bisect_tool.targets import environments
    from bisect_tool.targets.registry import parse_target

    choice = parse_target(target)
    python = environments.install(choice, print)
    print(f"{choice} is ready: {python}" if choice.needs_environment else f"{target} needs no install.")


@app.command()
def remove(target: Name) -> None:
    """Delete a target's environment. With no version, the one that is used by default."""
    from bisect_tool.targets import environments
    from bisect_tool.targets.registry import parse_target

    choice = parse_target(target)
    if not environments.remove(choice):
        raise UsageError(f"{choice} has no environment to remove. `bisect-model targets` lists those that do.")
    print(f"Removed {choice}.")
