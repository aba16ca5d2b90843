"""A base class that rejects attribute assignments that would have no effect."""

import sys
from typing import TYPE_CHECKING, Any, ClassVar


class Frozen:
    """An object that precomputes arrays from its settings, so that a later assignment would be ignored.

    Only gmtrack's modules may set its public attributes, unless it is an instance of a user's subclass.
    `_mutation_hint` is the advice in the error message.
    """

    _mutation_hint: ClassVar[str] = "make a new one"

    if not TYPE_CHECKING:  # if mypy saw `__setattr__`, it would accept any attribute

        def __setattr__(self, name: str, value: Any) -> None:
            if name[0] != "_" and type(self).__module__.startswith("gmtrack."):
                caller_module = sys._getframe(1).f_globals.get("__name__", "")
                if not caller_module.startswith("gmtrack."):
                    message = f"setting {name} on a {type(self).__name__} would have no effect"
                    raise AttributeError(f"{message}; {self._mutation_hint}")
            object.__setattr__(self, name, value)
