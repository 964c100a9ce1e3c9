"""Formats a user's text as a CSV cell that a spreadsheet does not evaluate."""

import re

_FORMULA_PREFIXES = ("=", "+", "-", "@")
_SPECIAL_CHARACTERS = re.compile(r'[,;"]')


def format_text_cell(text: str) -> str:
    """Control characters become spaces, so that a row stays on one line."""
    if not text.isprintable():
        text = "".join(character if character.isprintable() else " " for character in text)
    # A spreadsheet in another locale splits at semicolons, even inside quotes.
    text = ";".join(
        f"'{part}" if part.lstrip(' "').startswith(_FORMULA_PREFIXES) else part
        for part in text.split(";")
    )
    return '"' + text.replace('"', '""') + '"' if _SPECIAL_CHARACTERS.search(text) else text
