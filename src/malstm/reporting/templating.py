"""The Jinja2 environment. Every value is HTML-escaped unless a template marks it `safe`."""

from typing import Any

import jinja2

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("malstm", ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def render_template(path: str, **context: Any) -> str:
    """Render the template at `path`, which is relative to the `malstm` package."""
    return _ENVIRONMENT.get_template(path).render(context)
