"""What one statement of a migration does, as far as its text tells."""

from __future__ import annotations

from dataclasses import dataclass, field

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import Mode, Reversibility
from airflow_rollback_provider.sql.tokens import Source, Token


@dataclass
class Effect:
    """The makings of a `MigrationStatement`.

    :param loses: why it may destroy data.
    :param lasts: why it has no undo.
    :param concurrently: the word to leave out for it to run in a transaction.
    :param renames: the old and the new name of a relation; of the new one, only the last part counts.
    :param defines: it is DDL, or a block that plainly holds some.
    """

    name: str
    loses: str = ""
    lasts: str = ""
    mode: Mode = Mode.TRANSACTION
    alters: list[str] = field(default_factory=list)
    rewrites: list[str] = field(default_factory=list)
    sequences: list[str] = field(default_factory=list)
    concurrently: Token | None = None
    index: str | None = None
    adds_label: str | None = None
    renames: tuple[str, str] | None = None
    defines: bool = False

    def rewrite(self, names: list[str], why: str) -> None:
        self.rewrites += names
        if names:
            self.loses = self.loses or why

    @property
    def verdict(self) -> tuple[Reversibility, str]:
        if self.lasts:
            return Reversibility.IRREVERSIBLE, self.lasts
        if self.loses:
            return Reversibility.COMPENSABLE, f"{self.loses}, so the data is saved first"
        return Reversibility.REVERSIBLE, ""


def never(source: Source, token: Token, what: str, fix: str) -> RollbackError:
    """The refusal of what cannot run even if a person accepts it."""
    return RollbackError(Code.NOT_UNDOABLE, f"{what} at {source.place(token.start)} cannot run in a migration.", fix)
