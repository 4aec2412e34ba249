"""Self-contained HTML pages. The saved explanation and the server share view.js and view.css."""

import base64
import hashlib
import re
from importlib.resources import files
from typing import Any

from malstm.explain.explanation import Explanation
from malstm.explain.words import escape_control_characters
from malstm.reporting.templating import render_template

# Control characters other than tab and line breaks, and surrogates, which UTF-8 cannot encode.
_UNRENDERABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]+")


def render_page(title: str, body: str, script: str, style: str = "") -> str:
    """Render trusted `body`, `script` and `style`. `script` may call `createExplanationView`."""
    return _render_view("reporting/templates/page.html", script, style, title=title, body=body)


def render_explanation_page(explanation: Explanation, unit: int) -> str:
    return _render_view(
        "explain/assets/saved_page.html",
        _read_asset("saved_page.js"),
        title="malstm: an explanation",
        texts=[
            _UNRENDERABLE.sub(lambda match: escape_control_characters(match[0]), side.text)
            for side in (explanation.a, explanation.b)
        ],
        unit=unit,
        fallback_text=explanation.to_text(unit),
        escaped_json=explanation.to_json().replace("<", "\\u003c"),  # cannot close its element
    )


def _render_view(template_path: str, script: str, style: str = "", **context: Any) -> str:
    """Render with a Content Security Policy that allows only the page's own script and style."""
    script, style = _read_asset("view.js") + script, _read_asset("view.css") + style
    policy = (
        f"default-src 'none'; script-src {_compute_csp_hash(script)}; "
        f"style-src {_compute_csp_hash(style)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"
    )
    return render_template(
        template_path, content_security_policy=policy, script=script, style=style, **context
    )


def _read_asset(name: str) -> str:
    return (files("malstm.explain") / "assets" / name).read_text("utf-8")


def _compute_csp_hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
