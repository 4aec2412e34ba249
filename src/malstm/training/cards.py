"""The model card of a trained model. It contains metrics, and no training text."""

from malstm.model import Model
from malstm.reporting.formatting import format_value


def render_model_card(model: Model) -> str:
    weights, record = model.weights, model.training
    properties = {
        "LSTM": f"{weights.directions} x {weights.hidden_size} units, {weights.pooling} pooling, "
        + ("tied" if model.tied else "untied"),
        "embeddings": f"{model.dimensions} dimensions, compared by Manhattan distance",
        "cross-encoder": model.cross_encoder
        and f"{1 - model.blend.embedding_weight:.0%} of the score",
        "vocabulary": f"{len(model.tokenizer):,} tokens",
        "scores": f"{model.scale[0]:g} to {model.scale[1]:g}",
        "threshold": model.threshold,
        "classes": model.classifier and ", ".join(model.classes),
        **{name: value for name, value in record.items() if isinstance(value, int | float | str)},
        **{f"validation {name}": value for name, value in record.get("validation", {}).items()},
    }
    rows = [
        f"| {name.replace('_', ' ')} | {_escape_cell(value)} |"
        for name, value in properties.items()
        if value is not None
    ]
    return "\n".join(
        [
            "---\nlibrary_name: malstm\npipeline_tag: sentence-similarity\n---\n",
            "# A malstm model\n",
            'A Siamese LSTM. Load it with `malstm.load("this directory")`.\n',
            "| | |\n|---|---|",
            *rows,
            "\nThe validation set also selected the epoch, so its metrics are optimistic.\n",
        ]
    )


def _escape_cell(value: object) -> str:
    return "".join(f"\\{c}" if c in "\\|<>[]*`" else c for c in format_value(value))
