"""Formatting of metrics and texts for display."""


def format_value(value: object) -> str:
    """Format `value` on one line, escaping control characters that a terminal would interpret."""
    if value is None:
        return "undefined"
    text = f"{value:.4f}" if isinstance(value, float) else str(value)
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in text
    )
