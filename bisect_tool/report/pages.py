"""HTML from our templates, in which every value stays text."""

import re
from itertools import zip_longest

import jinja2
from markupsafe import Markup

from bisect_tool.text import counted, printable

HTML = "report.html"
TEXT_LIMIT = 1_000
CODE = re.compile(r"(?<![^\s(])(?:('[^']*')|`([^`]+)`)")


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
    environment.filters["prose"] = _prose
    return environment.get_template(template).render(counted=counted, **values)


def _prose(text: str) -> Markup:
    """A sentence of ours, with what it has in backticks as code. A quoted name stays as it is."""
    parts = CODE.split(printable(text, TEXT_LIMIT))
    codes = [Markup("<code>{}</code>").format(each) if each else "" for each in parts[2::3]]
    return Markup().join(each or "" for three in zip_longest(parts[::3], parts[1::3], codes) for each in three)


def _plain(value: object) -> object:
    """Escaping stops markup. This stops control characters, bytes that are no text, and endless names."""
    return printable(value, TEXT_LIMIT) if isinstance(value, str) and not isinstance(value, Markup) else value
