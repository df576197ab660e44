"""Reads the texts and labels of a CSV, JSON-lines or plain text file. It needs only the standard library."""

from __future__ import annotations

import csv
import itertools
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

SEPARATORS = "\t,;|"
TITLE_LINES = 20  # that may stand above the header of a table
PIECE_CHARACTERS = 1 << 16  # plain text is tokenised in pieces of about this size


class BadInput(Exception):
    """Its arguments are the place and the complaint."""


@dataclass(frozen=True)
class Columns:
    """As the flags name them."""

    text: str | None = None
    pair: str | None = None
    label: str | None = None


@dataclass(frozen=True)
class Row:
    place: str
    text: str
    pair: str | None = None
    label: str | None = None


def _find(names: Iterable[str], wanted: str) -> str | None:
    matches = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    return wanted if wanted in matches else matches[0] if matches else None


def _choose(place: str, names: Sequence[str], asked: Columns) -> Columns:
    """The text is `text` or the one column beside the label, and the label is `label` if there is one."""
    listed = ", ".join(repr(name) for name in names if name)

    def column(flag: str, name: str | None, default: str | None = None) -> str | None:
        wanted = name or default
        found = _find(names, wanted) if wanted else None
        if name and not found:
            raise BadInput(place, f"{flag}: there is no column {name!r}, only {listed}")
        if found and names.count(found) > 1:
            raise BadInput(place, f"two columns are named {found!r}; rename one")
        return found

    label, pair = column("--label", asked.label, "label"), column("--pair", asked.pair)
    others = [name for name in names if name.strip().casefold() not in ("", "id") and name not in (label, pair)]
    text = column("--text", asked.text, "text") or (others[0] if len(others) == 1 else None)
    if not text:
        raise BadInput(place, f"cannot tell which of the columns {listed} is the text; give --text COLUMN")
    return Columns(text, pair, label)


def _row(place: str, record: Mapping[str, object], columns: Columns) -> Row:
    def value(name: str, kinds: tuple[type, ...], expected: str) -> str:
        found = record.get(name)
        if not isinstance(found, kinds):
            shown = "nothing" if found is None else json.dumps(found)[:40]
            raise BadInput(place, f"expected {expected} as {name!r}, found {shown}")
        text = str(int(found) if isinstance(found, bool) else found)
        if re.search("[\ud800-\udfff]", text):
            raise BadInput(place, f"{name!r} holds half of a surrogate pair; remove it")
        return text

    label = value(columns.label, (str, int, float), "a name or a number").strip() if columns.label else None
    if label == "":
        raise BadInput(place, f"the {columns.label!r} is empty; give it a value, or remove the row")
    pair = value(columns.pair, (str,), "a string") if columns.pair else None
    return Row(place, value(columns.text or "", (str,), "a string"), pair, label)


def _json_rows(path: str, lines: Iterable[str], asked: Columns) -> Iterator[Row]:
    columns = None
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        place = f"{path}:{number}"
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise BadInput(place, f"expected one JSON object on each line: {getattr(error, 'msg', error)}") from None
        if not isinstance(record, dict):
            raise BadInput(place, f"expected one JSON object on each line, found {line.strip()[:40]}")
        columns = columns or _choose(place, list(record), asked)
        if not columns.label and _find(record, "label"):
            raise BadInput(place, "this row has a label, but the first has none; give every row one")
        yield _row(place, record, columns)


def _table_rows(path: str, lines: Iterable[str], start: int, separator: str, asked: Columns) -> Iterator[Row]:
    """The header is line START, counted from 0. Tab-separated files often leave their quotation marks bare."""
    csv.field_size_limit(2**31 - 1)
    lines = itertools.islice(lines, start, None)
    lines = _quote_bare(lines) if separator == "\t" else lines
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    place = f"{path}:{start + 1}"
    try:
        names = next(reader)
        columns = _choose(place, names, asked)
        width = max(at for at, name in enumerate(names) if name.strip()) + 1
        while True:
            place = f"{path}:{start + reader.line_num + 1}"
            if (fields := next(reader, None)) is None:
                return
            if not "".join(fields).strip() or fields == names:  # joined files repeat their header
                continue
            if len(fields) < width or "".join(fields[len(names) :]).strip():
                advice = f"put quotation marks round a text that holds {separator!r} or a line break"
                raise BadInput(place, f"expected {width} fields, found {len(fields)}; {advice}")
            yield _row(place, {name: fields[at] for at, name in enumerate(names[:width])}, columns)
    except csv.Error as error:
        raise BadInput(place, f'{error}; close each quoted text, and write a quotation mark in it as ""') from None


def _quote_bare(lines: Iterable[str]) -> Iterator[str]:
    """Quotes the fields that only begin with a quotation, as in: "Hello" he said."""
    for line in lines:
        yield re.sub(
            r'(?:^|(?<=\t))"(?:[^"\t]|"")*"[^"\t\r\n][^\t\r\n]*',
            lambda field: '"' + field[0].replace('"', '""') + '"',
            line,
        )


def _header(lines: Sequence[str], names: Sequence[str]) -> tuple[int, str] | None:
    """The first of LINES that has a column of one of these NAMES, and the separator that gives it most columns."""
    for at, line in enumerate(lines):
        splits: dict[str, list[str]] = {
            each: next(csv.reader([line], delimiter=each, skipinitialspace=True), []) for each in SEPARATORS
        }
        fitting = [each for each, fields in splits.items() if any(_find(fields, name) for name in names)]
        if fitting:
            return at, max(fitting, key=lambda separator: len(splits[separator]))
    return None


def _is_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def read(path: str, file: TextIO, asked: Columns) -> tuple[bool, Iterator[Row]]:
    """Whether FILE is plain text, and its rows. Those of plain text are its lines, with their ends."""
    head = list(itertools.islice(file, TITLE_LINES))
    lines = itertools.chain(head, file)
    first = next((at for at, line in enumerate(head) if line.strip()), 0)
    if "\0" in "".join(head):
        raise BadInput(path, "expected text, found null characters; if it is UTF-16, give --encoding utf-16")
    suffix = Path(path).suffix.lower()
    if head and (_is_object(head[first]) or suffix in (".json", ".jsonl", ".ndjson")):
        return False, _json_rows(path, lines, asked)
    is_table = asked != Columns() or suffix in (".csv", ".tsv")
    searched = [line[: 1 << 16] for line in (head if is_table else head[: first + 1])]
    if header := _header(searched, [asked.text or "text", asked.label or "label"]):
        return False, _table_rows(path, lines, *header, asked)
    if is_table and head:
        found = head[first].strip()[:80]
        complaint = f"expected a header with the column {asked.text or 'text'!r}, found {found!r}"
        raise BadInput(f"{path}:{first + 1}", f"{complaint}; name the columns with --text and --label")
    return True, (Row(f"{path}:{number}", line) for number, line in enumerate(lines, 1))


def pieces(lines: Iterable[Row]) -> Iterator[Row]:
    """Joins lines, and prefers to cut at a line break with no space beside it, where tokenizers cut too."""
    held: list[str] = []
    size = 0
    for line in lines:
        is_clean = size >= PIECE_CHARACTERS and re.fullmatch(r"\S\n\S", held[-1][-2:] + line.text[0])
        if is_clean or size >= 16 * PIECE_CHARACTERS:
            yield Row(line.place, "".join(held))
            held, size = [], 0
        held.append(line.text)
        size += len(line.text)
    if held:
        yield Row(line.place, "".join(held))


def _number(label: str) -> float | None:
    is_number = re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", label)
    return float(label) if is_number and math.isfinite(float(label)) else None


def _check_spellings(places: Mapping[str, str]) -> None:
    firsts: dict[str, str] = {}
    for label, place in places.items():
        first = firsts.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        if first != label:
            advice = "spell them alike, or list both with --classes"
            raise BadInput(place, f"the label {label!r} looks like {first!r}, of {places[first]}; {advice}")


def number_labels(places: Mapping[str, str], classes: Sequence[str] | None) -> tuple[dict[str, float], Sequence[str]]:
    """The number of each label, and the classes' names if they have any. PLACES says where each first occurs."""
    numbers = {label: number for label in places if (number := _number(label)) is not None}
    if classes is None:
        if len(numbers) == len(places):
            return numbers, []
        for label, place in places.items():
            if label not in numbers and (numbers or _number(label.replace(",", ".")) is not None):
                advice = "write every number with a decimal point, or list the names of the classes with --classes"
                raise BadInput(place, f"cannot tell if the label {label!r} is a name or a number; {advice}")
        _check_spellings(places)
        classes = sorted(places)
    known = {name: float(at) for at, name in enumerate(classes)}
    for label, place in places.items():
        if label not in known:
            raise BadInput(place, f"the label {label!r} is not one of those that --classes lists")
    return known, classes
