import json

from gatewayd.cli.output import print_json, print_table


def test_markup_and_control_characters_are_printed_literally(capfd, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    print_table(["name", "n"], [["[red]:smile:\x1b[2J\n", 12345], ["x" * 300, None]])
    _, _, first, second, _ = capfd.readouterr().out.splitlines()
    assert first.split() == [r"[red]:smile:\x1b[2J\n", "12,345"]
    assert second.split() == ["x" * 300, "-"]


def test_nan_is_printed_as_json_null(capfd):
    print_json({"share": float("nan")})
    assert json.loads(capfd.readouterr().out) == {"share": None}


def test_narrow_terminal_splits_no_word_or_number(capfd, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setenv("TTY_COMPATIBLE", "0")  # no escape sequences
    numbers = [123_456 + index for index in range(6)]
    print_table(["attack", *["frames stopped"] * 6], [["diagnostic-flood", *numbers]])
    lines = capfd.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 40
    rows = [line.split()[1:] for line in lines if line.startswith("diagnostic-flood")]
    assert [cell for row in rows for cell in row] == [f"{number:,}" for number in numbers]
