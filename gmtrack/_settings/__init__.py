"""What all tables of a scenario file share: the base class `Settings`, error messages and noise tables."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAliasType, get_args, get_origin

from pydantic import BaseModel, ConfigDict, model_validator

from gmtrack._utils.naming import resolve_keys, resolve_name


class Settings(BaseModel):
    """An immutable table that rejects unknown keys. Its keys and `Literal` values are case-insensitive."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _normalize_case(cls, table: Any) -> Any:
        if not isinstance(table, Mapping):
            return table
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        table = resolve_keys(table, fields)
        for key, value in table.items():
            if key in fields and isinstance(value, str):
                table[key] = resolve_name(value, _find_literal_strings(fields[key].annotation))
        return table


def _find_literal_strings(annotation: Any) -> list[str]:
    """Return the strings of every `Literal` in `annotation`, including those in unions and aliases."""
    if isinstance(annotation, TypeAliasType):
        return _find_literal_strings(annotation.__value__)
    if get_origin(annotation) is Literal:
        return [choice for choice in get_args(annotation) if isinstance(choice, str)]
    return [choice for argument in get_args(annotation) for choice in _find_literal_strings(argument)]
