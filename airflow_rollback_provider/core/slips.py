"""Names what a parser stopped at, since its own message gives only the place."""

from __future__ import annotations

import re
import unicodedata

_SLIPS = (
    (r"```", "a Markdown fence"),
    (r"//|/\*|--\s|#", "a comment in a form that {language} does not have"),
    (r";", "a semicolon, which {language} does not use"),
    (r",\s*[]}]", "a comma after the last item"),
    (r"(?!true|false)(?i:true|false)\b", "true or false with a capital letter"),
    (r"[\u2018\u2019\u201c\u201d]", "a curly quotation mark"),
)


def slip_at(text: str, line: int, column: int, language: str) -> str:
    """A clause to follow the parser's message, or nothing. It quotes none of the text, which may hold a secret."""
    if not text.strip():
        return "; the file is empty"
    place = sum(len(each) + 1 for each in text.split("\n")[: line - 1]) + column - 1
    rest = text[place:]
    if rest.startswith(("]", "}")) and text[:place].rstrip().endswith(","):  # Python 3.13 points at the comma
        rest = "," + rest
    for pattern, slip in _SLIPS:
        if re.match(pattern, rest):
            return f"; that is {slip.format(language=language)}"
    return f"; that is {unseen}" if (unseen := invisible_in(rest[:1])) else ""


def invisible_in(text: str) -> str | None:
    """The first character that an editor would not show."""
    for character in text:
        if character == "\ufeff":
            return "a byte order mark, as where two files were joined"
        if not character.isprintable() and character not in "\n\t":
            return f"the invisible character U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()
    return None
