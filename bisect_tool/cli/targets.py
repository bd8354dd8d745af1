"""`bisect-model targets`: list, check, install and remove targets."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from bisect_tool.cli.common import make_app, python_option
from bisect_tool.errors import UsageError

app = make_app("List the targets with their options, check a set-up, or install or remove a target.")
Name = Annotated[str, typer.Argument(metavar="NAME[==VERSION]|RECIPE")]
UNFIT = 3


@app.callback(invoke_without_command=True)
def show(
    context: typer.Context,
    check: Annotated[bool, Option("--check", help="Try the set-up on small models, and say the cures.")] = False,
    target: Annotated[
        str | None, Option("--target", "-t", metavar="NAME|RECIPE", help="What to check. Default: all installed.")
    ] = None,
    device: Annotated[str | None, Option(metavar="arm|adb|ssh://HOST", help="Check it on this device.")] = None,
    python: Annotated[Path | None, python_option("Check it in this environment of yours.")] = None,
    option: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Check it with this setting.")] = None,
    precision: Annotated[str | None, Option(metavar="fp32|fp16|int8", help="Default: the target's widest.")] = None,
    converted: Annotated[Path | None, Option(metavar="FILE", help="Check that this file is built for it.")] = None,
) -> None:
    if (target or device) and not check:
        raise UsageError("--target and --device go with --check.")
    if (python or option or precision or converted) and not target:
        raise UsageError("--python, --option, --precision and --converted go with --check --target NAME.")
    if context.invoked_subcommand is not None:
        return
    from bisect_tool.ui.console import make_console
    from bisect_tool.ui.targets import print_checks, target_list

    if not check:
        make_console().print(target_list())
        return
    from bisect_tool.cli.values import parse_options
    from bisect_tool.targets.check import check_device, check_setup, ready_targets

    settings = (python, device, parse_options(option or ()), precision and precision.lower(), converted, print)
    if device and not target:
        passed = [print_checks(device, check_device(device))]
    else:
        passed = [
            print_checks(name, check_setup(name, *settings)) for name in ([target] if target else ready_targets())
        ]
    if not all(passed):
        raise typer.Exit(UNFIT)


@app.command()
def install(target: Name) -> None:
    """Make a target's environment now, instead of on first use."""
    from bisect_tool.targets import environments
    from bisect_tool.targets.launch import launch
    from bisect_tool.targets.registry import parse_target

    choice = parse_target(target)
    python = environments.install(choice, print)
    with launch(target) as launched:  # Installed is not yet ready: a release may not declare all that it imports.
        launched.worker(print).wait_until_ready()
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
