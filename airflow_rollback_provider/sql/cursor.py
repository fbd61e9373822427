"""Steps through the keywords and names of a statement."""

from __future__ import annotations

from collections.abc import Iterable

from airflow_rollback_provider.sql.tokens import Source, Token, Tokens, at, find, keys
from airflow_rollback_provider.sql.writes import table_at, table_name


class Cursor:
    def __init__(self, source: Source, tokens: Tokens, index: int = 0) -> None:
        self.source = source
        self.tokens = tokens
        self.index = index

    @property
    def rest(self) -> Tokens:
        return self.tokens[self.index :]

    def peek(self, ahead: int = 0) -> Token:
        return at(self.tokens, self.index + ahead)

    def take(self, *phrases: str) -> str:
        return self.take_any(phrases)

    def take_any(self, phrases: Iterable[str]) -> str:
        """Step over the longest of these phrases that comes next, and return it; else an empty string."""
        ahead = " ".join(keys(self.tokens[self.index : self.index + 5])) + " "
        found = max((phrase for phrase in phrases if ahead.startswith(phrase + " ")), key=len, default="")
        self.index += len(found.split())
        return found

    def seek(self, keyword: str) -> bool:
        """Step past the next such keyword outside brackets, if there is one."""
        index = find(self.tokens, keyword, start=self.index)
        if index < len(self.tokens):
            self.index = index + 1
        return index < len(self.tokens)

    def label(self) -> str:
        """The dotted name that comes next, for people. It is empty where there is none, and never a string."""
        parts = []
        for ahead in range(0, 8, 2):
            if not self.peek(ahead).is_name:
                break
            parts.append(self.peek(ahead).text[:130])
            if self.peek(ahead + 1).key != ".":
                break
        return ".".join(parts)

    def relation(self) -> str:
        parts, self.index = table_at(self.source, self.tokens, self.index)
        return table_name(self.source, parts)

    def relations(self) -> list[str]:
        names = [self.relation()]
        while self.take(","):
            names.append(self.relation())
        return names
