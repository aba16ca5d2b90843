"""Error messages that name the invalid key of a scenario file."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel, ValidationError

from gmtrack._utils.naming import resolve_name


@contextmanager
def add_error_context(context: str) -> Iterator[None]:
    """Convert a ValueError or TypeError from the block to a ValueError that starts with `context`."""
    try:
        yield
    except ValidationError as error:
        raise ValueError(f"{context}: {_format_validation_error(error, None)}") from None
    except (ValueError, TypeError) as error:
        raise ValueError(f"{context}: {error}") from error


def validate_table[T: BaseModel](schema: type[T], table: Mapping[str, Any]) -> T:
    """Return `table` as an instance of `schema`, or raise a ValueError that names each invalid key."""
    try:
        return schema.model_validate(table)
    except ValidationError as error:
        raise ValueError(_format_validation_error(error, table)) from None


def _format_validation_error(error: ValidationError, document: Any) -> str:
    """Return the details of pydantic's `error` on one line, each as "dotted.key: cause".

    `document` is the input that was validated. If it is None, the keys have no list indices.
    """
    causes = {
        "extra_forbidden": "unknown key",
        "missing": "is missing",
        "model_type": "should be a table, such as { sd = 1.0 } for noise",
    }
    messages = []
    for detail in error.errors():
        cause = causes.get(detail["type"], detail["msg"].removeprefix("Value error, "))
        key = ".".join(_generate_key_path(detail["loc"], document))
        messages.append(f"{key}: {cause}" if key else cause)
    return "; ".join(dict.fromkeys(messages))


def _generate_key_path(location: Iterable[int | str], node: Any) -> Iterator[str]:
    """Yield the parts of pydantic's error `location` that the user wrote in the document `node`.

    Validation wraps a single value in a list where either is allowed. The index into that list is omitted.
    """
    for part in location:
        if isinstance(part, str):
            yield part
            node = node.get(resolve_name(part, node)) if isinstance(node, Mapping) else None
        elif isinstance(node, list):
            yield str(part)
            node = node[part] if part < len(node) else None
