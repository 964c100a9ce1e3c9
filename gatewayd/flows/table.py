"""Flows as a table of named columns, with label handling and target-leakage detection."""

import re
import unicodedata
from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gatewayd.methods.nn.arrays import Indices

Column = NDArray[Any]
"""Floats, or `str` objects."""

Table = dict[str, Column]

NORMAL_CLASS = "benign"
UNLABELLED = ""
MAX_VALUE_LENGTH = 64


class ColumnRole(Enum):
    MEASUREMENT = "measurement"
    IDENTIFIER = "identifier"
    TIME = "time"
    LABEL = "label twin"


# Column names of CICFlowMeter's versions and UNSW-NB15, after `normalise_name`.
SOURCE_KEYS = ("srcip", "sourceip")
DESTINATION_KEYS = ("dstip", "destinationip")
IDENTIFIER_KEYS = (
    *SOURCE_KEYS, *DESTINATION_KEYS, "id", "flowid", "unnamed0", "simillarhttp",
    "sport", "srcport", "sourceport", "dsport", "dstport", "destinationport",
    "stcpb", "dtcpb",  # TCP's random sequence numbers
)  # fmt: skip
TIME_KEYS = ("timestamp", "time", "date", "stime", "ltime")
LABEL_KEYS = (
    "attackcat",
    "attacktype",
    "label",
    "class",
    "attemptedcategory",
)  # most specific first
ROLE_BY_KEY = {
    **dict.fromkeys(IDENTIFIER_KEYS, ColumnRole.IDENTIFIER),
    **dict.fromkeys(TIME_KEYS, ColumnRole.TIME),
    **dict.fromkeys(LABEL_KEYS, ColumnRole.LABEL),
}

CLASS_BY_LABEL = {
    **dict.fromkeys(("benign", "normal", "0", "false"), NORMAL_CLASS),
    **dict.fromkeys(("1", "true"), "attack"),
    **dict.fromkeys(("", "nolabel", "needmanuallabel"), UNLABELLED),  # CICFlowMeter's own output
}


def normalise_name(name: str) -> str:
    """Removes letter case, whitespace and punctuation from a column name."""
    return re.sub(r"[\W_]", "", name.casefold())


def normalise_value(text: str) -> str:
    """Returns the canonical form of a value, ignoring letter case, dashes and spacing."""
    return " ".join(re.findall(r"\w+", unicodedata.normalize("NFKC", text).casefold()))[
        :MAX_VALUE_LENGTH
    ]


def get_column_role(name: str) -> ColumnRole:
    return ROLE_BY_KEY.get(normalise_name(name), ColumnRole.MEASUREMENT)


def is_text(column: Column) -> bool:
    return column.dtype == object


def count_rows(table: Table) -> int:
    return len(next(iter(table.values()), ()))


def select_rows(table: Table, rows: Indices | NDArray[np.bool_]) -> Table:
    return {name: column[rows] for name, column in table.items()}


def concatenate_tables(tables: Sequence[Table]) -> Table:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def find_columns(table: Table, keys: Sequence[str]) -> list[str]:
    """Returns the column names that match `keys`, in the order of `keys`."""
    names = {normalise_name(name): name for name in table}
    return [names[key] for key in keys if key in names]


def factorise_column(column: Column) -> tuple[list[Any], Indices]:
    """Returns the sorted distinct values and each row's index; faster than np.unique on text."""
    values = column.tolist()
    indices = {value: index for index, value in enumerate(sorted(set(values)))}
    return list(indices), np.fromiter(map(indices.__getitem__, values), np.intp, len(values))


def pop_labels(table: Table) -> Column:
    """Returns each row's class, and removes the most specific label column from `table`."""
    labels = np.full(count_rows(table), UNLABELLED, object)
    names = find_columns(table, LABEL_KEYS[:-1])
    # In UNSW-NB15 a normal row's category may be empty, with the class in the binary label.
    for name in reversed(names):
        values, indices = factorise_column(table[name])
        class_names = np.array([_get_class_name(value) for value in values], object)[indices]
        labels = np.where(class_names == UNLABELLED, labels, class_names)
    if names:
        del table[names[0]]
    return labels


def _get_class_name(label: str) -> str:
    name = normalise_value(label.strip().removesuffix(".0"))
    return CLASS_BY_LABEL.get(normalise_name(name), name)


def encode_classes(labels: Column) -> tuple[list[str], Indices]:
    """Returns the class names, NORMAL_CLASS always first, and each row's class index."""
    names, indices = factorise_column(labels)
    classes = [NORMAL_CLASS, *(name for name in names if name != NORMAL_CLASS)]
    return classes, np.array([classes.index(name) for name in names], np.intp)[indices]


def find_leaking_columns(table: Table, labels: Indices) -> dict[str, ColumnRole]:
    """Finds columns that leak the label: by name, as a row counter, or by one-to-one mapping."""
    roles = {name: get_column_role(name) for name in table}
    for name, column in table.items():
        if roles[name] is not ColumnRole.MEASUREMENT:
            continue
        if not is_text(column) and (column[1:] > column[:-1]).all():
            roles[name] = ColumnRole.IDENTIFIER
        elif _is_label_equivalent(column, labels) or _is_label_equivalent(column, np.sign(labels)):
            roles[name] = ColumnRole.LABEL
    return {name: role for name, role in roles.items() if role is not ColumnRole.MEASUREMENT}


def _is_label_equivalent(column: Column, labels: Indices) -> bool:
    value_by_label = np.zeros(labels.max() + 1, column.dtype)
    value_by_label[labels] = column
    values = value_by_label[np.bincount(labels) > 0].tolist()
    return 1 < len(values) == len(set(values)) and bool((value_by_label[labels] == column).all())
