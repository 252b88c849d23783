"""The base class and field types of all config sections. An unknown key is an error that lists the valid keys."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, ValidationError, model_validator

from capmake.errors import CapmakeError, format_unknown_choice

T = TypeVar("T")


def _wrap_scalar(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return value
    return [value]


# Names become file names and spreadsheet cells. The hyphen is reserved for the names of sweep trials and repeats.
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_]*$", max_length=64)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0)]
Precision = Literal["fp32", "bf16"]
RequestedPrecision = Literal["auto", Precision]  # "auto" is resolved for the device that runs the job
OneOrMore = Annotated[list[T], BeforeValidator(_wrap_scalar)]


class ConfigSection(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        for key, value in values.items():
            if key not in cls.model_fields:
                raise ValueError(format_unknown_choice("key", key, cls.model_fields))
            annotation = cls.model_fields[key].annotation
            accepts_boolean = annotation is bool or "enabled" in getattr(annotation, "model_fields", ())
            if value is True and not accepts_boolean:  # `clip: on` would be coerced to 1.0
                raise ValueError(f"`{key}` is not a boolean; give it a value")
        return values


def validate_section[S: BaseModel](section_class: type[S], values: Any, *parent_keys: str) -> S:
    """Validate `values`, or raise CapmakeError with one line for each error, prefixed by `parent_keys` and its key."""
    try:
        return section_class.model_validate(values)
    except ValidationError as error:
        lines = []
        for details in error.errors():
            key = ".".join(map(str, (*parent_keys, *details["loc"])))
            message = details["msg"].removeprefix("Value error, ")
            lines.append(f"{key or 'config'}: {message}")
        raise CapmakeError("\n".join(lines)) from None
