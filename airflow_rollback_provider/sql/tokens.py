"""Cuts SQL into tokens where the engines do, and nests them by their brackets."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, cast

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.sql.lexing import LETTER, PATTERNS, WAREHOUSES, string_value, unescape
from airflow_rollback_provider.sql.limits import MAX_CHARACTERS, MAX_DEPTH, MAX_STATEMENTS
from airflow_rollback_provider.sql.scripting import outline

Kind = Literal["word", "quoted", "string", "number", "symbol", "variable", "path", "comment", "group", "end"]

DUCKDB_SPACES = r"\xa0\u2000-\u200f\u202f\u205f\u2060\u3000\ufeff"
UNSENDABLE = re.compile(r"[\0\ud800-\udfff]")
_ESCAPED = r"'(?:[^'\\]|\\.|'')*+'"


def _pattern(spaces: str = "", backticks: bool = False) -> re.Pattern[str]:
    no_space = rf"(?![{spaces}])" if spaces else ""
    # A string goes on after a line break, with the escapes of its first part.
    next_line = rf"(?:[ \t\f\v{spaces}]|--[^\n\r]*+)*+[\n\r](?:[ \t\n\r\f\v{spaces}]|--[^\n\r]*+)*+"
    ticked, tick = ("|`(?:[^`]|``)*+`", "|`") if backticks else ("", "")
    return re.compile(
        rf"""[ \t\n\r\f\v{spaces}]*+(?:
          (?P<comment>--[^\n\r]*+|/\*)
        | (?P<string>[eE]{_ESCAPED}(?:{next_line}{_ESCAPED})*+|(?:[uU]&|[bBxXnN])?'(?:[^']|'')*+'
            |\$(?:[{LETTER}][{LETTER}0-9]*+)?\$)
        | (?P<quoted>(?:[uU]&)?"(?:[^"]|"")*+"{ticked})
        | (?P<unclosed>[eE]?'|"{tick})
        | (?P<word>[{LETTER}](?:{no_space}[{LETTER}0-9$])*+)
        | (?P<number>(?:[0-9][0-9_]*+(?:\.[0-9_]*+)?|\.[0-9]++)(?:[eE][-+]?[0-9]++)?)
        | (?P<symbol>::|:=|<=|>=|<>|!=|==|=>|->>?|.)
        )""",
        re.VERBOSE | re.DOTALL,
    )


_PATTERNS = {"postgres": _pattern(), "duckdb": _pattern(DUCKDB_SPACES, backticks=True), **PATTERNS}
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_IN_A_PATH = re.compile(r"(?<=[^:']:)")  # in Snowflake's v:from, no word is a keyword
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_ESCAPES = {r"\n": "\n", r"\r": "\r", r"\t": "\t", r"\b": "\b", r"\f": "\f"}


@dataclass(slots=True)
class Token:
    """`key` is what to compare: a word in upper case, a symbol, or a group's opening bracket; else empty."""

    kind: Kind
    text: str
    key: str
    start: int
    end: int
    inner: Sequence[Token] = ()
    dialect: str = ""

    @property
    def is_name(self) -> bool:
        return self.kind in ("word", "quoted")

    @property
    def unquoted(self) -> str:
        """What is between the quotes of a name, or of a string with no prefix."""
        if self.dialect == "bigquery":
            return unescape(self.text[1:-1], self.dialect)
        mark = self.text[-1]
        return self.text[1:-1].replace(mark * 2, mark)

    @property
    def spelling(self) -> str:
        """A name as it was written, without its quotes if it has any."""
        return self.unquoted if self.kind == "quoted" else self.text

    @property
    def value(self) -> str:
        """What a string holds. Escapes by number are left as they are."""
        text = self.text
        if self.dialect in WAREHOUSES:
            return string_value(text, self.dialect)
        if text[0] == "$":
            tag = text.index("$", 1) + 1
            return text[tag:-tag]
        inside = text[text.index("'") + 1 : -1]
        if text[0] in "eE":
            return re.sub(r"''|\\[^0-7xuU]", lambda found: _ESCAPES.get(found[0], found[0][1]), inside)
        return inside.replace("''", "'")


Tokens = Sequence[Token]
Splice = tuple[int, int, str]
"""A stretch of the text, and what takes its place."""
_END = Token("end", "", "", 0, 0)


def at(tokens: Tokens, index: int) -> Token:
    return tokens[index] if 0 <= index < len(tokens) else _END


def keys(tokens: Tokens) -> list[str]:
    return [token.key for token in tokens]


def words(text: str) -> frozenset[str]:
    return frozenset(text.upper().split())


def is_label(tokens: Tokens, index: int) -> bool:
    """Whether a word stands where even a reserved one is only a name."""
    return at(tokens, index - 1).key in (".", "AS") or at(tokens, index + 1).key == "."


def find(tokens: Tokens, *wanted: str, start: int = 0) -> int:
    """The index of the first of these keywords outside brackets, or the length."""
    found = (i for i in range(start, len(tokens)) if tokens[i].key in wanted and not is_label(tokens, i))
    return next(found, len(tokens))


def check_dialect(dialect: str) -> None:
    if dialect not in _PATTERNS:
        fix = "Use postgres, duckdb, snowflake, bigquery or databricks."
        raise RollbackError(Code.BAD_ARGUMENT, f"{dialect!r} is not a known SQL dialect.", fix)


class Source:
    """One text in one dialect."""

    def __init__(self, text: str, dialect: str) -> None:
        check_dialect(dialect)
        if not isinstance(text, str):
            raise RollbackError(Code.BAD_ARGUMENT, f"SQL must be text, not {type(text).__name__}.", "Pass a string.")
        if len(text) > MAX_CHARACTERS:
            raise RollbackError(
                Code.PAST_LIMIT,
                f"The SQL has {len(text):,} characters, past the limit of {MAX_CHARACTERS:,}.",
                "Split it into steps, or load bulk rows from a file or a table.",
            )
        self.text = text.lstrip("\ufeff")
        self.dialect = dialect
        self.is_warehouse = dialect in WAREHOUSES
        if found := UNSENDABLE.search(self.text):
            raise self.bad(found.start(), "a NUL or an undecodable character", "Save the SQL as UTF-8.")

    def line(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1

    def place(self, offset: int) -> str:
        column = offset - self.text.rfind("\n", 0, offset)
        return f"line {self.line(offset)}, column {column}"

    def bad(self, offset: int, what: str, fix: str = "Correct the SQL there.") -> RollbackError:
        return RollbackError(Code.BAD_SQL, f"The SQL does not parse at {self.place(offset)}: {what}.", fix)

    def refuse(self, token: Token, what: str, fix: str) -> RollbackError:
        return RollbackError(Code.NOT_UNDOABLE, f"{what} at {self.place(token.start)} cannot be undone.", fix)

    def span(self, tokens: Tokens) -> str:
        return self.text[tokens[0].start : tokens[-1].end]

    def spliced(self, tokens: Tokens, splices: Iterable[Splice]) -> str:
        position, pieces = tokens[0].start, []
        for start, end, text in sorted(splices):
            pieces += [self.text[position:start], text]
            position = max(position, end)
        return "".join([*pieces, self.text[position : tokens[-1].end]])

    def bare(self, tokens: Tokens, without: Sequence[tuple[int, int]] = ()) -> str:
        """The text of `tokens`, less its comments and the given stretches."""
        cuts = [(start, stop, "") for start, stop in without]
        if re.search(r"--|/[*/]|#", self.span(tokens)):
            cuts += [(t.start, t.end, " ") for t in self.scan(tokens[0].start, tokens[-1].end) if t.kind == "comment"]
        return self.spliced(tokens, cuts)

    def name(self, token: Token) -> str:
        """A name as the engine compares it."""
        text = token.spelling
        if self.dialect == "snowflake":
            return text if token.kind == "quoted" else text.encode().upper().decode()
        keeps_case = token.kind == "quoted" and self.dialect == "postgres"
        return text if keeps_case else text.encode().lower().decode()

    def column(self, token: Token) -> str:
        """A column's name as the engine stores it."""
        return self.name(token) if self.dialect in ("postgres", "snowflake") else token.spelling

    def scan(self, position: int = 0, stop: int | None = None) -> Iterator[Token]:
        text, match = self.text, _PATTERNS[self.dialect].match
        stop = len(text) if stop is None else stop
        while found := match(text, position, stop):
            kind = found.lastgroup or ""
            start, position = found.span(kind)
            piece, key = text[start:position], ""
            if kind == "symbol":
                key = piece
            elif kind == "word":
                key = piece.upper() if piece.isascii() else piece
                if self.dialect == "snowflake" and _IN_A_PATH.match(text, start):
                    key = ""
            elif kind == "unclosed":
                raise self.bad(start, "this quote is never closed")
            elif piece == "/*":
                position = self._comment_end(start)
            elif kind == "string" and piece[0] == "$":
                if (close := text.find(piece, position)) < 0:
                    raise self.bad(start, "this dollar quote is never closed")
                position = close + len(piece)
                piece = text[start:position]
            yield Token(cast("Kind", kind), piece, key, start, position, (), self.dialect)

    def _comment_end(self, start: int) -> int:
        if self.dialect in ("snowflake", "bigquery") and (close := self.text.find("*/", start + 2)) >= 0:
            return close + 2
        depth = 0
        for edge in _COMMENT_EDGE.finditer(self.text, start):
            depth += 1 if edge[0] == "/*" else -1
            if not depth:
                return edge.end()
        raise self.bad(start, "this comment is never closed")

    def statements(self, limit: int = MAX_STATEMENTS) -> list[list[Token]]:
        """The tokens of each statement that has any, without comments. A bracketed stretch is one token."""
        done: list[list[Token]] = []
        current: list[Token] = []
        opened: list[tuple[Token, list[Token]]] = []
        body: Token | None = None
        for token in self.scan():
            key = token.key
            if key in _CLOSERS:
                opened.append((token, current))
                current = []
                if len(opened) > MAX_DEPTH:
                    raise RollbackError(
                        Code.PAST_LIMIT,
                        f"Brackets nest past the limit of {MAX_DEPTH} levels at {self.place(token.start)}.",
                        "Flatten the expression, or move subqueries into a WITH clause.",
                    )
            elif key in (")", "]", "}"):
                if not opened or _CLOSERS[opened[-1][0].key] != key:
                    raise self.bad(token.start, f"this {key} closes nothing")
                group, outer = opened.pop()
                group.kind, group.inner, group.end = "group", current, token.end
                current = outer
                current.append(group)
            elif key == ";" and self.is_warehouse and not opened:
                current.append(token)
            elif key == ";" and not body and not (opened and _creates(opened[0][1], "RULE")):
                if opened:
                    break
                current = []
            elif token.kind != "comment":
                if key in ("ATOMIC", "END") and current and not opened and not self.is_warehouse:
                    before = current[-1]
                    if (before.key, key) == ("BEGIN", "ATOMIC") and _creates(current, "FUNCTION", "PROCEDURE"):
                        body = before
                    elif key == "END" and before.key in (";", "ATOMIC"):  # a CASE's END follows neither
                        body = None
                current.append(token)
            if not opened and current and (not done or done[-1] is not current):
                done.append(current)
                if len(done) > limit:
                    raise _too_many(limit)
        if opened:
            raise self.bad(opened[-1][0].start, f"this {opened[-1][0].key} is never closed")
        if body:
            raise self.bad(body.start, "this BEGIN ATOMIC has no END", "End each of its statements with a ;, then END.")
        return self._cut_script(done[0], limit) if self.is_warehouse and done else done

    def _cut_script(self, tokens: list[Token], limit: int) -> list[list[Token]]:
        found = outline(keys(tokens), self.dialect)
        if found.unclosed is not None:
            opener = tokens[found.unclosed]
            fix = "End each of its statements with a ;, then END. The BEGIN of a transaction takes a ; itself."
            raise self.bad(opener.start, f"this {opener.key} has no END", fix)
        if len(found.whole) > limit:
            raise _too_many(limit)
        return [tokens[stretch] for stretch in found.whole]


def _too_many(limit: int) -> RollbackError:
    return RollbackError(
        Code.PAST_LIMIT,
        f"The SQL has more than the limit of {limit:,} statements.",
        "Put many rows in one INSERT, or split the script into steps.",
    )


def _creates(tokens: Tokens, *kinds: str) -> bool:
    return at(tokens, 0).key == "CREATE" and at(tokens, 3 if at(tokens, 1).key == "OR" else 1).key in kinds
