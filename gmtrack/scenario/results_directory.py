"""Replacing previous results, so that no stale file remains and none of the user's files is lost."""

import hashlib
import json
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gmtrack.scenario.output import check_not_inputs, write_text

FIGURE_FORMATS = ("png", "pdf", "svg")


class ResultsDirectory:
    """The results of one kind in a directory, with a hidden manifest of their checksums.

    Only a file that matches the manifest is ever replaced or removed.

    Args:
        directory: It is created when something is written.
        kind: Names the manifest. Results of other kinds may share the directory.
        patterns: Of files that could be mistaken for such results, whether or not they get written.
        inputs: Files that must stay even if they are previous results.
        edition: Files of one edition belong together, and writing removes those of any other. By default,
            all that this object writes is a new one.
    """

    def __init__(
        self,
        directory: Path,
        kind: str,
        patterns: Sequence[str] = (),
        inputs: Iterable[Path | None] = (),
        edition: str | None = None,
    ) -> None:
        self._directory = directory
        self._manifest_path = directory / f".{kind}.gmtrack"
        self._patterns = patterns
        self._inputs = list(inputs)
        self._edition = edition or uuid.uuid4().hex

    def check_replaceable(self, new_names: Iterable[str] = ()) -> dict[str, Any]:
        """Return the previous results' manifest; raise a ValueError if they or `new_names` must be kept."""
        manifest = self._read_manifest()
        matches = (path for pattern in self._patterns for path in self._directory.glob(pattern))
        names = {*manifest, *new_names, *(path.relative_to(self._directory).as_posix() for path in matches)}
        existing = sorted(name for name in names if (self._directory / name).exists())
        check_not_inputs([self._directory / name for name in existing], self._inputs)
        if foreign := [name for name in existing if not self._is_unmodified(name, manifest)]:
            raise ValueError(
                f"{self._directory} holds {', '.join(foreign)}, which you may have written or edited; "
                "move or delete that, or choose another --out"
            )
        return {name: manifest[name] for name in existing}

    @contextmanager
    def stage_files(self) -> Iterator[Path]:
        """Yield an empty directory. If the block succeeds, its files replace the previous results."""
        self._directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=self._directory) as name:
            staging = Path(name)
            yield staging
            files = (path for path in staging.rglob("*") if path.is_file() and path.suffix != ".gmtrack")
            self._commit_files({path.relative_to(staging).as_posix(): path for path in files})

    def remove_stale_files(self) -> None:
        """Remove the results of every other edition."""
        if self._manifest_path.exists():
            self._commit_files({})

    def _commit_files(self, files: dict[str, Path]) -> None:
        previous = self.check_replaceable(files)
        entries = {name: entry for name, entry in previous.items() if entry["edition"] == self._edition}
        for name in previous.keys() - (entries.keys() - files.keys()):
            (self._directory / name).unlink()
        for name, path in files.items():
            entries[name] = {"edition": self._edition, "sha256": compute_file_checksum(path)}
        # In this order, a kill at any point leaves no file that the manifest lacks.
        write_text(self._manifest_path, json.dumps(entries, indent=1) + "\n")
        for name, path in files.items():
            (self._directory / name).parent.mkdir(exist_ok=True)
            path.replace(self._directory / name)

    def _is_unmodified(self, name: str, manifest: dict[str, Any]) -> bool:
        path = self._directory / name
        return name in manifest and path.is_file() and compute_file_checksum(path) == manifest[name]["sha256"]

    def _read_manifest(self) -> dict[str, Any]:
        """Return the entries for files inside the directory; none if the manifest is missing or corrupt."""
        try:
            entries = json.loads(self._manifest_path.read_bytes()).items()
            return {
                name: {"edition": entry["edition"], "sha256": entry["sha256"]}
                for name, entry in entries
                if not Path(name).anchor and ".." not in Path(name).parts
            }
        except OSError, ValueError, LookupError, AttributeError, TypeError:
            return {}


def compute_file_checksum(path: Path) -> str:
    """Return the SHA-256 of the file `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
