"""The decimal separator and digit grouping of a file that a spreadsheet has saved."""

import re
from dataclasses import dataclass

_COMMA_GROUPS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_POINT_GROUPS = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?")
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_NUMBER = re.compile(r"[+-]?[\d.,]*\d([eE][+-]?\d+)?")
_NEGATIVE = re.compile(r"^\u2212(.+)|^\((.+)\)$|^(.+)-$")  # as spreadsheets format them
_NEUTRAL_GROUPING = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}\b)")  # never a decimal separator


@dataclass(frozen=True)
class NumberFormat:
    decimal_mark: str = ""  # empty if the sample has only integers

    def parse(self, cell: str) -> float:
        """Raises ValueError if `cell` has the other decimal mark, or is ambiguous or no number."""
        if self.decimal_mark != ",":
            try:
                return float(cell)
            except ValueError:
                pass
        text = _normalise_number(cell)
        if not self.decimal_mark and _AMBIGUOUS.fullmatch(text):
            raise ValueError(cell)
        has_decimal_comma = (self.decimal_mark or _get_decimal_mark(text)) == ","
        groups, group_mark = (_POINT_GROUPS, ".") if has_decimal_comma else (_COMMA_GROUPS, ",")
        if group_mark in text and not groups.fullmatch(text):
            raise ValueError(cell)
        return float(text.replace(group_mark, "").replace(",", "."))


def detect_number_format(cells: list[str], column_separator: str) -> NumberFormat:
    """Raises ValueError if no cell shows whether a number such as 2,516 is an integer."""
    texts = (_normalise_number(cell) for cell in cells if not cell.isdigit())
    numbers = [text for text in texts if _NUMBER.fullmatch(text)]
    ambiguous = [text for text in numbers if _AMBIGUOUS.fullmatch(text)]
    marks = [_get_decimal_mark(text) for text in numbers if not _AMBIGUOUS.fullmatch(text)]
    if "," in marks or "." in marks:
        return NumberFormat(max(".,", key=marks.count))
    # Exporters write decimal points. Semicolons come from a locale with decimal commas.
    for text in ambiguous:
        if "," in text or column_separator == ";":
            raise ValueError(
                f"{text} may be an integer with a thousands separator, or a decimal number; "
                "save the file without digit grouping, and with commas between the columns"
            )
    return NumberFormat()


def _normalise_number(cell: str) -> str:
    return _NEGATIVE.sub(r"-\1\2\3", _NEUTRAL_GROUPING.sub("", cell.strip()))


def _get_decimal_mark(text: str) -> str:
    """Returns the decimal separator that an unambiguous number shows or implies, or ""."""
    if _COMMA_GROUPS.fullmatch(text):
        return "."
    if _POINT_GROUPS.fullmatch(text):
        return ","
    return "," if "," in text else "." if "." in text else ""
