"""Parse analysts' verdicts from a spreadsheet column or from terminal input."""

import difflib
import hashlib
import json
import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from ._terminal import escape_unprintable, format_count, format_list, print_stdout

VERDICT_HINT = "benign, or the attack's name"
WITHDRAW = "withdraw"
MIN_TYPO_SIMILARITY = 0.8  # difflib ratio; one wrong character in a name of five
MIN_TYPO_LENGTH = 4  # characters; "dos" is not a typo of "ddos"
HEADER_BYTES = 65_536  # prefix of an existing output file that is searched for a verdict column
_COLUMNS_BY_ECS_FIELD = {"event_id": "id", "log_file_path": "input_file"}

Verdicts = dict[str, str | None]  # flow or incident ID -> verdict, as in Monitor.teach


@dataclass
class VerdictFile:
    """The rows that have a verdict in a review queue, incident list or score file."""

    path: Path
    entries: list[tuple[str, str]]  # (ID, verdict text)
    input_files: list[str]

    @classmethod
    def read(cls, path: Path) -> VerdictFile:
        import pandas as pd

        from ..io import read_table

        try:
            with warnings.catch_warnings(action="error", category=UserWarning):
                table = read_table(path).rename(columns=_COLUMNS_BY_ECS_FIELD)
        except UserWarning as warning:
            raise ValueError(f"{warning} It may contain a verdict, so correct it first.") from None
        if table.empty:
            return cls(path, [], [])
        # The analyst may have added a second verdict column.
        verdict_columns = table.filter(regex=r"^verdicts?(_\d+)?$").columns
        if verdict_columns.empty or "id" not in table:
            raise ValueError(
                f"{path} needs the columns id and verdict, but has {format_list(table.columns)}. "
                "Pass a file from review, incidents or score, with your verdicts under 'verdict'."
            )
        key_columns = table.filter(["id", "input_file"])
        verdict_rows = pd.concat(
            key_columns.assign(verdict=table[name]) for name in verdict_columns
        )
        verdict_rows = verdict_rows[verdict_rows["verdict"].str.strip().str.len() > 0].fillna("")
        # Undo the formula escaping of TableWriter.
        verdict_rows = verdict_rows.map(lambda field: field.strip().removeprefix("'"))
        if (verdicts_without_id := verdict_rows["verdict"][verdict_rows["id"] == ""]).size:
            raise ValueError(
                f"{path}: the verdict {verdicts_without_id.iloc[0]!r} has no id in its row."
            )
        file_fields = dict.fromkeys(verdict_rows.get("input_file", ()))
        names = [
            name for field in file_fields for name in field.split(" | ") if name not in ("", "-")
        ]
        # Map a ZIP member to its archive.
        input_files = [re.sub(r"(?i)(?<=\.zip)/.*", "", name) for name in names]
        return cls(
            path, list(zip(verdict_rows["id"], verdict_rows["verdict"], strict=True)), input_files
        )

    def compute_digest(self) -> str:
        """Return a hash of the verdicts that is independent of row order and file format."""
        return hashlib.sha256(json.dumps(sorted(self.entries)).encode()).hexdigest()[:16]

    def parse_verdicts(self) -> Verdicts:
        """Return the parsed verdicts, omitting undecided ones such as "unsure"."""
        verdicts: Verdicts = {}
        for item_id, text in self.entries:
            try:
                verdict = parse_verdict(item_id, text)
            except ValueError as error:
                raise ValueError(f"{self.path}, id {item_id}: {error}") from None
            if item_id in verdict and verdicts.get(item_id, verdict[item_id]) != verdict[item_id]:
                raise ValueError(
                    f"{self.path}: {item_id} has two verdicts, {verdicts[item_id] or WITHDRAW!r} "
                    f"and {text!r}. Rows with one id are the same flow. Keep one verdict."
                )
            verdicts |= verdict
        return verdicts


def parse_verdict(item_id: str, text: str) -> Verdicts:
    """Return ``{item_id: verdict}``, or an empty dict if `text` is blank or undecided."""
    from ..io import read_verdict

    if text.strip().casefold() in (WITHDRAW, "withdrawn"):
        return {item_id: None}
    verdict = read_verdict(text)
    return {} if verdict is None else {item_id: verdict}


def normalize_family_names(
    verdicts: Verdicts, known_families: Collection[str], resolve_typo: Callable[[str, str], str]
) -> Verdicts:
    """Map the variants of each family name to one canonical name.

    `resolve_typo(name, similar_name)` returns the name to use when a new name resembles a known
    one.
    """
    families = dict.fromkeys(known_families)
    canonical_names = {}
    for name, _ in Counter(filter(None, verdicts.values())).most_common():
        canonical_names[name] = (
            name if name in families else _resolve_family_name(name, families, resolve_typo)
        )
        families[canonical_names[name]] = None
    return {item_id: name and canonical_names[name] for item_id, name in verdicts.items()}


def _resolve_family_name(
    name: str, families: Collection[str], resolve_typo: Callable[[str, str], str]
) -> str:
    families_by_key = {_strip_separators(family): family for family in families}
    key = _strip_separators(name)
    if key in families_by_key:  # "portscan" matches "port scan"
        return families_by_key[key]
    for match in difflib.get_close_matches(key, families_by_key, cutoff=MIN_TYPO_SIMILARITY):
        same_numbers = re.findall(r"\d+", match) == re.findall(r"\d+", key)
        if same_numbers and min(len(match), len(key)) >= MIN_TYPO_LENGTH:
            return resolve_typo(name, families_by_key[match])
    return name


def _strip_separators(name: str) -> str:
    return re.sub(r"[\s_]", "", name)


def check_no_pending_verdicts(output_path: Path, applied_digests: Collection[str]) -> None:
    """Raise ValueError if `output_path` has verdicts whose digest is not in `applied_digests`."""
    if not output_path.is_file():
        return
    with output_path.open("rb") as file:
        prefix = file.read(HEADER_BYTES)
    if b"verdict" not in prefix.replace(b"\0", b"").lower():  # UTF-16 pads ASCII with null bytes
        return
    try:
        verdict_file = VerdictFile.read(output_path)
    except ValueError as error:
        raise ValueError(
            f"{output_path} may contain verdicts, so it is not overwritten. "
            f"Write to another file. ({error})"
        ) from None
    if verdict_file.entries and verdict_file.compute_digest() not in applied_digests:
        raise ValueError(
            f"{output_path} contains {format_count(len(verdict_file.entries), 'verdict')} that "
            f"the model has not been taught. Run sklearn-cl teach {output_path} first, "
            "or write to another file."
        )


def confirm_typo(name: str, similar_name: str) -> str:
    is_typo = click.confirm(
        escape_unprintable(f"Does {name!r} mean {similar_name!r}?"), default=True
    )
    return similar_name if is_typo else name


def print_teach_report(report: Any) -> None:
    counts = {
        "new": report.n_new,
        "changed": report.n_changed,
        "withdrawn": report.n_withdrawn,
        "already known": report.n_unchanged,
    }
    counts_text = format_list(f"{count:,} {status}" for status, count in counts.items() if count)
    print_stdout(f"Flows taught: {counts_text or 'none'}.")
