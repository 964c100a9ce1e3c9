import gzip

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.flows import HEADER, format_flow_csv, generate_flow_rows

from gatewayd.common.errors import UserError
from gatewayd.flows.features import fit_features
from gatewayd.flows.reader import read_flows
from gatewayd.flows.table import ColumnRole, encode_classes, find_leaking_columns, pop_labels

ROWS = generate_flow_rows(40)
CLEAN_CSV = format_flow_csv(ROWS)


@pytest.fixture(scope="module")
def read_contents(tmp_path_factory):
    def read_contents(*contents):
        directory = tmp_path_factory.mktemp("flows")
        paths = [directory / f"{number}.csv" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_flows(paths)

    return read_contents


def encode_flows(table):
    classes, labels = encode_classes(pop_labels(table))
    leaking_columns = find_leaking_columns(table, labels)
    table = {name: column for name, column in table.items() if name not in leaking_columns}
    return classes, labels.tolist(), fit_features(table).encode_table(table).tolist()


EQUIVALENT_FILES = {
    "byte-order mark": "\ufeff" + CLEAN_CSV,
    "utf-16": CLEAN_CSV.encode("utf-16"),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "crlf": CLEAN_CSV.replace("\n", "\r\n"),
    "no last line end": CLEAN_CSV.rstrip(),
    "padded": format_flow_csv(ROWS, separator=", "),
    "upper case": CLEAN_CSV.upper(),
    "tabs": format_flow_csv(ROWS, separator="\t"),
    "decimal commas": format_flow_csv(ROWS, separator=";").replace(".", ","),
    "quoted": format_flow_csv([[f'"{cell}"' for cell in row] for row in ROWS]),
    "title": "Flows, exported\n\n" + CLEAN_CSV,
    "units row": CLEAN_CSV.replace("\n", "\n-,s" + ",-" * (len(HEADER) - 2) + "\n", 1),
    "empty rows": CLEAN_CSV.replace("\n", "\n,,,\n\n"),
    "repeated header": format_flow_csv(ROWS[:9]) + "\ufeff" + format_flow_csv(ROWS[9:]),
    "repeated column": format_flow_csv([[*row, row[4]] for row in ROWS], [*HEADER, HEADER[4]]),
    "renamed repeat": format_flow_csv(
        [[*row, row[4]] for row in ROWS], [*HEADER, f"{HEADER[4]}.1"]
    ),
    "repeat in front": format_flow_csv(
        [[row[4], *row] for row in ROWS], [f"{HEADER[4]}.1", *HEADER]
    ),
    "index column": format_flow_csv([[row[0], *row] for row in ROWS], ["", *HEADER]),
    "total": CLEAN_CSV + "Total,,,,1,2,3,4,5,6,,\n",
    "blank category for normal": CLEAN_CSV.replace("Normal,0", ",0"),
}


@pytest.mark.parametrize("variant", EQUIVALENT_FILES)
def test_resaved_file_yields_the_same_features(read_contents, variant):
    table, warnings = read_contents(EQUIVALENT_FILES[variant])
    assert not warnings
    assert encode_flows(table) == encode_flows(read_contents(CLEAN_CSV)[0])


def test_columns_of_a_later_file_are_matched_by_name(read_contents):
    header = [f" {name.upper()}" for name in reversed(HEADER)]
    later = format_flow_csv([row[::-1] for row in ROWS[20:]], header)
    assert encode_flows(read_contents(format_flow_csv(ROWS[:20]), later)[0]) == encode_flows(
        read_contents(CLEAN_CSV)[0]
    )


def test_infinity_becomes_the_maximum_and_nan_the_mean(read_contents):
    cells = ["1", "5", "Infinity", "NaN", "", "-Infinity", "1e300"]
    table, _ = read_contents(format_flow_csv([[cell, "1", "2"] for cell in cells], ["a", "b", "c"]))
    matrix = fit_features(table).encode_table(table, logarithmic=False)
    assert matrix[:, 0].tolist() == [1, 5, 5, 3, 3, 1, 5]


def test_a_text_column_may_begin_with_many_dashes(read_contents):
    table, warnings = read_contents(
        format_flow_csv([["1", "2", "-"]] * 300 + [["1", "2", "http"]], ["a", "b", "c"])
    )
    assert (table["c"][-1], warnings) == ("http", [])


@pytest.mark.parametrize(
    "malformed_row", [ROWS[0][:5], [*ROWS[0], "7"], [*ROWS[0][:4], "x", *ROWS[0][5:]]]
)
def test_malformed_line_is_skipped_and_reported_with_its_number(read_contents, malformed_row):
    table, warnings = read_contents(format_flow_csv([*ROWS[:3], malformed_row, *ROWS[3:]]))
    assert encode_flows(table) == encode_flows(read_contents(CLEAN_CSV)[0])
    assert "skipped 1 line(s); first, line 5" in warnings[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no flows"),
        (format_flow_csv([]), "holds no flows"),
        (CLEAN_CSV.partition("\n")[2], "holds no flows"),
        ("a;b;c\n" + "1;2;2,516\n" * 3, "2,516 may be an integer with a thousands separator"),
        (format_flow_csv([["1"] * 1001], [f"c{n}" for n in range(1001)]), "more than 1000 columns"),
    ],
    ids=["empty", "no rows", "no header", "thousands", "wide"],
)
def test_invalid_flow_file_is_rejected_with_the_cause(read_contents, content, message):
    with pytest.raises(UserError, match=message):
        read_contents(content)


def test_leaking_columns_are_detected_under_unknown_names():
    labels = np.array([0, 1, 2, 0, 1, 2])
    table = {
        "serial": np.arange(6.0),
        "bad": np.sign(labels) * 1.0,
        "family": np.array(list("abcabc"), object),
        "bytes": np.array([3.0, 9, 9, 4, 9, 8]),
        "constant": np.zeros(6),
    }
    assert find_leaking_columns(table, labels) == {
        "serial": ColumnRole.IDENTIFIER,
        "bad": ColumnRole.LABEL,
        "family": ColumnRole.LABEL,
    }


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, len(CLEAN_CSV)), st.integers(0, 40), st.binary(max_size=12))
def test_corruption_yields_finite_rows_or_user_error(
    read_contents, offset, removed_length, inserted
):
    try:
        table, _ = read_contents(
            CLEAN_CSV[:offset].encode() + inserted + CLEAN_CSV[offset + removed_length :].encode()
        )
    except UserError:
        return
    rows = np.array(encode_flows(table)[2])
    assert np.isfinite(rows).all()
    assert len(ROWS) - 3 <= len(rows) <= len(ROWS)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("0.5\t2,516\t1", [0.5, 2516, 1]),
        ("0,5\t2,516\t1.000", [0.5, 2.516, 1000]),
        ("0,5;2\u00a0516;1.234.567,5", [0.5, 2516, 1234567.5]),
        ('1,"3,000.5",2.516', [1, 3000.5, 2.516]),
        ("1;2;3\n\u22121;(2);3-", [-1, -2, -3]),
        ("1;2;3\n" * 300 + "0,5;2;3", [0.5, 2, 3]),
    ],
    ids=["comma groups", "point groups", "space groups", "quoted", "negatives", "after the sample"],
)
def test_digit_grouping_follows_the_decimal_separator_of_the_file(read_contents, rows, expected):
    separator = max("\t;,", key=rows.__contains__)
    table, warnings = read_contents(f"{separator.join('abc')}\n{rows}\n")
    assert ([column[-1] for column in table.values()], warnings) == (expected, [])
