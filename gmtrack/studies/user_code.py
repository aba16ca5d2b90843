"""A checksum of the user's own code in a study, so that runs from before and after an edit are never mixed.

It follows the code from the functions that the study was given, rather than hashing entire files. So it works
in a notebook, and a script may change its number of runs.
"""

import dis
import functools
import hashlib
import itertools
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, LazyImportType, MethodType, ModuleType
from typing import Any

import numpy as np

from gmtrack.mixture.components import Components
from gmtrack.models.representation import ParameterRepr, generate_arguments

_SCALAR_TYPES = (type(None), bool, int, float, complex, str, bytes, range, Path, np.generic)
# where decorators keep a function
_WRAPPER_ATTRIBUTES = ("__wrapped__", "__func__", "py_func", "func", "fget")
_LIBRARY_PATHS = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))


def compute_code_checksum(roots: Iterable[Any]) -> str | None:
    """Return the checksum of the code and values that `roots` reach, or None if none is the user's."""
    roots = list(roots)
    tokenizer = _Tokenizer({_get_package(getattr(root, "func", root)) for root in roots})
    text = "\n".join(token for root in roots for token in tokenizer.tokenize(root))
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
    return digest if tokenizer.has_user_code else None


def _get_package(value: Any) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return str(name).partition(".")[0]


class _Tokenizer:
    """Serializes objects as tokens that are equal in every process. `packages` count as the user's code."""

    def __init__(self, packages: set[str]) -> None:
        self.has_user_code = False
        self._packages = packages - sys.stdlib_module_names
        self._visited: dict[Any, Any] = {}  # It holds the objects, so that their ids are not reused.

    def tokenize(self, value: Any, names: tuple[str, ...] = ()) -> Iterator[str]:
        """Yield the tokens of `value`. Of a module, only the attributes among `names` count."""
        if isinstance(value, _SCALAR_TYPES):
            yield repr(value)
        elif isinstance(value, set | frozenset):
            yield from sorted(" ".join(self.tokenize(item)) for item in value)
        elif isinstance(value, np.ndarray) and value.dtype != object:
            yield f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
        elif isinstance(value, tuple):
            yield "("
            yield from (token for part in value for token in self.tokenize(part, names))
            yield ")"
        elif self._mark_visited(value, names):
            yield _get_name(value)
            referenced_names = _get_referenced_names(value.__code__) if type(value) is FunctionType else ()
            for part in self._get_parts(value, names):
                yield from self.tokenize(part, referenced_names)

    def _mark_visited(self, value: Any, names: tuple[str, ...]) -> bool:
        """Return whether `value` is visited for the first time."""
        key = (id(value), names if isinstance(value, ModuleType) else ())
        is_new = key not in self._visited
        self._visited[key] = value
        return is_new

    def _is_user_defined(self, value: Any) -> bool:
        package = _get_package(value)
        if package == "gmtrack" or package in sys.builtin_module_names:
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return package in {"__main__", *self._packages} or not file.startswith(_LIBRARY_PATHS)

    def _get_parts(self, value: Any, names: tuple[str, ...]) -> Iterable[Any]:
        """Return the objects that determine the behavior of `value`. `names` is as for `tokenize`."""
        match value:
            case CodeType():
                return value.co_code, value.co_consts, value.co_names
            case FunctionType():
                return self._get_function_parts(value)
            case MethodType():
                return value.__func__, value.__self__
            case functools.partial():
                return value.func, value.args, value.keywords
            case ModuleType():
                namespace = vars(value) if self._is_user_defined(value) else {}
                used = [_get_global(namespace, name) for name in names if name in namespace]
                return [self._tokenize_submodule(attribute, names) for attribute in used]
            case type():
                members = [item for item in vars(value).items() if _is_stable_member(*item)]
                return [*value.__bases__, *members] if self._is_user_defined(value) else ()
            case Mapping():
                return list(value.items())
            case list() | np.ndarray():
                return list(value)
            case Components():
                return value._packed, value.angles
            case ParameterRepr() if not self._is_user_defined(type(value)):
                arguments = [argument for _, argument in generate_arguments(value)]
                return [*arguments, getattr(value, "_bounds", ()), *self._get_instance_parts(value)]
        return self._get_instance_parts(value)

    def _tokenize_submodule(self, value: Any, names: tuple[str, ...]) -> Any:
        """Return a submodule's tokens under the same `names`, or any other `value` unchanged."""
        return tuple(self.tokenize(value, names)) if isinstance(value, ModuleType) else value

    def _get_function_parts(self, function: FunctionType) -> list[Any]:
        cells = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # an empty cell
                cells.append(cell.cell_contents)
        if not self._is_user_defined(function):
            return list(filter(callable, cells))  # It may be a decorator around the user's function.
        self.has_user_code = True
        defaults = (function.__defaults__, function.__kwdefaults__)
        return [function.__code__, defaults, *cells, *_iterate_globals(function)]

    def _get_instance_parts(self, value: Any) -> list[Any]:
        value_type = type(value)
        if wrapped := [getattr(value, name) for name in _WRAPPER_ATTRIBUTES if name in dir(value)]:
            return wrapped
        attributes = getattr(value, "__dict__", {}).items()
        if self._is_user_defined(value_type):
            slots = [name for base in value_type.__mro__ for name in getattr(base, "__slots__", ())]
            return [value_type, *attributes, *(getattr(value, name, None) for name in slots)]
        if _get_package(value_type) in ("gmtrack", "types", "argparse"):
            return [(name, item) for name, item in attributes if not name.startswith("_") or callable(item)]
        return []  # Other libraries' objects, such as loggers and generators, change as they are used.


def _is_stable_member(name: str, member: Any) -> bool:
    """Return whether a class's `member` is hashed. Python's own entries differ from process to process."""
    is_method = isinstance(member, FunctionType) and not name.startswith("__annotate")
    return is_method or not name.startswith(("__", "_abc_"))


def _get_name(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    return str(getattr(value, "__qualname__", None) or getattr(value, "__name__", type(value).__qualname__))


def _iterate_nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_nested_code(constant)


def _list_instructions(code: CodeType) -> list[dis.Instruction]:
    instructions = itertools.chain.from_iterable(map(dis.get_instructions, _iterate_nested_code(code)))
    return [instruction for instruction in instructions if instruction.opname != "EXTENDED_ARG"]


def _get_global(namespace: dict[str, Any], name: str) -> Any:
    """Return `namespace[name]`, or None. A lazy import is resolved in place, so that it can be pickled."""
    if isinstance(proxy := namespace.get(name), LazyImportType):
        try:
            namespace[name] = proxy.resolve()
        except ImportError:
            return None
    return namespace.get(name)


def _iterate_globals(function: FunctionType) -> Iterator[Any]:
    """Yield what `function` reads from its module, and what it imports, on any branch."""
    instructions = _list_instructions(function.__code__)
    for index, instruction in enumerate(instructions):
        if instruction.opname == "LOAD_GLOBAL":
            yield _get_global(function.__globals__, instruction.argval)
        elif instruction.opname == "IMPORT_NAME":
            level, members = (operand.argval for operand in instructions[index - 2 : index])
            with suppress(ImportError):
                yield __import__(instruction.argval, function.__globals__, None, members, level)


def _get_referenced_names(code: CodeType) -> tuple[str, ...]:
    return tuple(name for part in _iterate_nested_code(code) for name in part.co_names)
