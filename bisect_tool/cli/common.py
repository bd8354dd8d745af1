"""What the commands share."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from bisect_tool.spec import program_path

# A run folder from another machine is never trusted to name these.
SameTarget = Annotated[str | None, typer.Option(metavar="RECIPE", help="The run's recipe, for a run from elsewhere.")]
SameDevice = Annotated[str | None, typer.Option(metavar="ADDRESS", help="The run's device, for a run from elsewhere.")]


def python_option(text: str = "Run the target in this environment of yours.", panel: str | None = None) -> Any:
    return typer.Option(metavar="PATH", help=text, parser=program_path, rich_help_panel=panel, show_default=False)


class Grouped(TyperCommand):
    """Plain help, with the options under the headings of their panels."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        panels: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                panels.setdefault(getattr(parameter, "rich_help_panel", None) or "Options", []).append(record)
        for heading, records in panels.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def make_app(help_text: str | None = None) -> typer.Typer:
    # Plain help: rendering it with rich would take longer than all the rest of `--help`.
    return typer.Typer(
        help=help_text,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
