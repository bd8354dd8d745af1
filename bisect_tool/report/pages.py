"""HTML from our templates, in which every value stays text."""

import jinja2
from markupsafe import Markup

from bisect_tool.text import counted, printable

TEXT_LIMIT = 1_000


def render_page(template: str, **values: object) -> str:
    """`template` is a path within the package."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bisect_tool", "."),
        autoescape=True,
        finalize=_plain,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(counted=counted, **values)


def _plain(value: object) -> object:
    """Escaping stops markup. This stops control characters, bytes that are no text, and endless names."""
    return printable(value, TEXT_LIMIT) if isinstance(value, str) and not isinstance(value, Markup) else value
