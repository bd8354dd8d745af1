"""`bisect-model cache`: show or clear the cached probes."""

import typer

from bisect_tool.cli.common import make_app
from bisect_tool.text import size_text

app = make_app("Show the size of the probe cache, or clear it.")


@app.callback(invoke_without_command=True)
def show(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        from bisect_tool.targets.cache import LIMIT_VARIABLE, cache_folder, cache_limit
        from bisect_tool.targets.folders import size_of

        print(f"{size_text(size_of(cache_folder()))} of cached probes in {cache_folder()}")
        print(f"The limit is {size_text(cache_limit())}. {LIMIT_VARIABLE} sets another.")


@app.command()
def clear() -> None:
    """Delete every cached probe. The targets' environments stay."""
    from bisect_tool.targets.cache import clear_cache

    print(f"Cleared {size_text(clear_cache())}.")
