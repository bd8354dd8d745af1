"""What the commands share."""

import typer


def make_app(help_text: str | None = None) -> typer.Typer:
    # Plain help: rendering it with rich would take longer than all the rest of `--help`.
    return typer.Typer(
        help=help_text,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
