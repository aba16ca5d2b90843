"""The disk cache of compiled kernels: its keys, and its recovery from corrupt or unwritable files."""

import hashlib
import pickle
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import caching, serialize

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^(?:lazy )?from (gmtrack\._(?:jit|kernels)[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)

# numba does not annotate these classes.
_IndexDataCacheFile: Any = caching.IndexDataCacheFile
_FunctionCache: Any = caching.FunctionCache


@cache
def compute_fingerprint(module: str) -> str:
    """Return a digest of `module` and of every module of `_jit` and `_kernels` that it transitively imports.

    numba's cache key covers only the kernel's file, so it misses edits to callees in other files.
    """
    modules = [module]
    for importer in modules:  # iterative, since lazy imports may form cycles
        modules += [name for name in _read_module(importer)[1] if name not in modules]
    return hashlib.sha256(b"".join(_read_module(name)[0] for name in modules)).hexdigest()[:10]


@cache
def _read_module(module: str) -> tuple[bytes, list[str]]:
    """Return the digest of the source of `module`, and the distinct modules that it imports directly."""
    source = _get_source_path(module).read_text(encoding="utf-8")
    candidates = []
    for origin, names in _IMPORT.findall(source):
        candidates += [origin, *(f"{origin}.{name}" for name in re.findall(r"\w+", names))]
    imported = [name for name in dict.fromkeys(candidates) if _get_source_path(name).is_file()]
    return hashlib.sha256(source.encode()).digest(), imported


def _get_source_path(module: str) -> Path:
    return _ROOT.joinpath(*module.split(".")).with_suffix(".py")


class _ChecksummedFiles(_IndexDataCacheFile):  # type: ignore[misc]
    """A kernel's index and data files. Corrupt machine code would crash LLVM, so entries have checksums."""

    def save(self, key: Any, data: Any) -> None:
        """Write `data` under `key`, with a checksum of both."""
        content = serialize.dumps((key, data))
        super().save(key, (hashlib.sha256(content).digest(), content))

    def load(self, key: Any) -> Any:
        """Return the data under `key`, or None if the entry is missing or corrupt."""
        try:
            checksum, content = super().load(key)
            if hashlib.sha256(content).digest() != checksum:
                return None
            stored_key, data = pickle.loads(content)
        except Exception:  # The entry is missing or corrupt, and unpickling may raise any exception.
            return None
        # The index is written first, so after a failed write it may point at another signature's code.
        return data if stored_key == key else None

    def _load_index(self) -> Any:
        try:
            return super()._load_index()
        except Exception:  # The next save overwrites a corrupt index.
            return {}


class ChecksummedCache(_FunctionCache):  # type: ignore[misc]
    """The cache of one kernel, in which an entry that cannot be read or written only costs a compilation.

    The constructor raises a RuntimeError if no cache directory is writable.
    """

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        source_version = self._impl.locator.get_source_stamp()
        self._cache_file = _ChecksummedFiles(self._cache_path, self._impl.filename_base, source_version)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # On a full disk, the kernel runs uncached.
            super().save_overload(signature, compiled)
