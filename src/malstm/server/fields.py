"""The base class and field types that request bodies share, with their limits."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, model_validator
from pydantic_core import PydanticCustomError

from malstm.server.settings import MAX_CHARACTERS, MAX_TEXTS

MODEL_NAME = "malstm"


class RequestModel(BaseModel):
    """A request body. An unknown field is an error, so that none is silently ignored."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def reject_unknown_field(cls, body: Any) -> Any:
        """Stop at the first unknown field. `extra="forbid"` alone builds an error for each."""
        if isinstance(body, dict):
            for name in body:
                if name not in cls.__pydantic_fields__:
                    context = {"name": f"{name!a:.40}", "expected": ", ".join(cls.model_fields)}
                    raise PydanticCustomError(
                        "unknown_field", "unknown field {name}; expected one of {expected}", context
                    )
        return body


def _get_union_tag(value: Any) -> str:
    """Select a union's member before validation, which gives one error instead of one each."""
    return "list" if isinstance(value, list) else "one"


_LIST_CONSTRAINTS = Field(max_length=MAX_TEXTS, fail_fast=True)
Text = Annotated[str, Field(max_length=MAX_CHARACTERS)]
Texts = Annotated[
    Annotated[Text, Tag("one")] | Annotated[list[Text], _LIST_CONSTRAINTS, Tag("list")],
    Discriminator(_get_union_tag),
]
ModelName = Annotated[
    str | None, Field(max_length=256, description="Any name: the server has one model.")
]
