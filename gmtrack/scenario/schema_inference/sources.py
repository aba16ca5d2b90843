"""Inference of the sensors and truth in a log's files, with questions from their validation."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from gmtrack.logs.discovery import find_files
from gmtrack.logs.selection import match_labels
from gmtrack.scenario.schema_inference import validation
from gmtrack.scenario.schema_inference.columns import DraftSource, demote_scalar_fallbacks, infer_sources
from gmtrack.scenario.schema_inference.profile import FileProfile, RowGroup


def find_sources(files: Sequence[Path], directory: Path) -> tuple[list[DraftSource], list[str]]:
    """Return the sources in `files`, with paths relative to `directory`, and the labels of rows to ignore."""
    sources_with_rows: list[tuple[DraftSource, RowGroup]] = []
    ignored_labels = []
    for file in files:
        profile = FileProfile(file)
        name = file.stem if len(files) > 1 else "sensor"
        path = Path(os.path.relpath(file.resolve(), directory.resolve())).as_posix()
        for group in _group_rows(profile, name):
            sources, rows = _infer_single_target(group, group.label or name)
            label_column = rows.label and profile.label_column
            location = {"file": path, "sensor_column": label_column, "label": rows.label}
            for source in sources:
                source.settings = location | profile.settings | rows.time.settings | source.settings
                source.questions += [*profile.questions, *rows.time.questions]
                source.questions += validation.generate_questions(source, rows)
                sources_with_rows.append((source, rows))
            if rows.label and not sources:
                ignored_labels.append(rows.label)
    sources = [source for source, _ in sources_with_rows]
    demote_scalar_fallbacks(sources)
    validation.flag_inconsistent_sources(sources_with_rows)
    return _merge_sites(sources, directory), ignored_labels


def _group_rows(profile: FileProfile, name: str) -> list[RowGroup]:
    """Return a group for each label in `profile`, or one group if the labels may be targets, not sensors.

    They may be targets if all have a position in the same columns.
    """
    groups = profile.group_by_label()
    if len(groups) > 1 and not profile.has_sensor_labels and isinstance(profile.label_column, str):
        positions = {
            tuple(column for source in infer_sources(group, name) for column in source.target_columns)
            for group in groups
        }
        if len(positions) == 1 and () not in positions:
            return [profile.group_all_rows()]
    return groups


def _infer_single_target(rows: RowGroup, name: str) -> tuple[list[DraftSource], RowGroup]:
    """Return the sources and the `rows` of one target, by selecting on each identity column."""
    sources = infer_sources(rows, name)
    select = {}
    questions = []
    while sources and (identity := validation.find_identity_column(sources, rows)):
        column, value, question = identity
        mask = match_labels(rows.table.cells[column], [value])
        if mask.all():  # the values differ only in notation
            break
        select[column] = int(value) if re.fullmatch(r"0|-?[1-9]\d{0,17}", value) else value
        questions.append(("select", question))
        rows = rows.select_rows(mask)
        sources = infer_sources(rows, name)
    for source in sources:
        source.settings["select"] = select
        source.questions += questions
    return sources, rows


def _merge_sites(sources: Sequence[DraftSource], directory: Path) -> list[DraftSource]:
    """Merge `sources` with position columns that differ only in file or label, so `tune` fits one noise."""
    groups: dict[str | int, list[DraftSource]] = {}
    for index, source in enumerate(sources):
        signature = repr(source.settings | {"file": None, "label": None})
        groups.setdefault(signature if source.settings.get("position") else index, []).append(source)
    merged = []
    for group in groups.values():
        files = {source.settings["file"] for source in group}
        if len(group) > 1 and (pattern := _find_glob(files, directory)):
            labels = [source.settings["label"] for source in group if source.settings["label"]]
            first = group[0]
            first.name = first.kind
            first.questions = [question for source in group for question in source.questions]
            first.settings |= {"file": pattern, "label": labels}
            merged.append(first)
        else:
            merged += group
    return merged


def _find_glob(files: set[str], directory: Path) -> str | None:
    """Return a file name or glob that matches exactly `files`, which are relative to `directory`, or None."""
    prefix = min(files)
    while not all(file.startswith(prefix) for file in files):  # by characters, as for A3.csv and A12.csv
        prefix = prefix[:-1]
    pattern = prefix if len(files) == 1 else f"{prefix}*{Path(min(files)).suffix}"
    matches = find_files(Path(), str((directory / pattern).resolve()))
    return pattern if set(matches) == {(directory / file).resolve() for file in files} else None
