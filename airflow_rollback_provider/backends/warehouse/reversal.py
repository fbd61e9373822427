"""One table's undo as statements, which the service runs and a script spells out."""

from __future__ import annotations

from dataclasses import dataclass, field

from airflow_rollback_provider.backends.base import UndoRequest
from airflow_rollback_provider.backends.rows.choices import Choices
from airflow_rollback_provider.backends.warehouse import patch, verdicts
from airflow_rollback_provider.backends.warehouse.reach import Reach
from airflow_rollback_provider.backends.warehouse.session import Warehouse
from airflow_rollback_provider.backends.warehouse.subject import Subject, map_subject
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.core.plans import TablePlan

MOST_LATER = 20
"""Past this many later changes to a table, their rows are not looked up one by one."""
LONGEST_HOLDS = 200_000
"""Nor if that would take more characters of SQL than this."""


@dataclass
class Reversal:
    """Each method adds the statements that make its temporary table, and returns that table's name."""

    session: Warehouse
    subject: Subject
    request: UndoRequest
    reach: Reach = field(default_factory=Reach)
    now: str = ""
    judged: str = ""
    work: str = ""

    def judge(self, statements: list[str]) -> str:
        session, subject = self.session, self.subject
        found = verdicts.found_now(subject, self.reach.scan(session.spell, subject.table))
        self.now = f"({found})" if subject.key else session.define(statements, found)
        self.judged = session.define(statements, verdicts.judged(subject, self.now))
        return self.judged

    def decide(self, statements: list[str], *, vanished: bool = True) -> str:
        """The slice is tallied again only if a row that we inserted may have `vanished`."""
        subject, request = self.subject, self.request
        later = [plan for plan in (*request.unresolved, *request.later) if plan.label == subject.plan.label]
        others = map(self._later, later) if len(later) <= MOST_LATER else [None]
        held = [verdicts.built_on(subject, other) for other in others]
        held = held if sum(map(len, held)) <= LONGEST_HOLDS else [verdicts.built_on(subject, None)]
        held = ["TRUE"] if request.is_hidden(subject.plan, subject.sources.values()) else held
        doubted = verdicts.doubt(subject, self.judged) if vanished else "FALSE"
        kept = [verdicts.built_on(subject, self._later(one)) for one in request.kept if one.label == subject.plan.label]
        select = verdicts.decided(subject, self.judged, doubted, held, kept, Choices.of(request, subject.plan))
        self.work = self.session.define(statements, select)
        return self.work

    def patch(self, statements: list[str]) -> str:
        spell, subject = self.session.spell, self.subject
        moves = verdicts.moves(subject, self.work)
        if subject.key:
            return self.session.define(statements, patch.keyed(spell, subject.table, subject.key, moves))
        return self.session.define(statements, patch.keyless(spell, subject.table, moves, self.now))

    def _later(self, plan: TablePlan) -> Subject | None:
        spell = self.session.spell
        if not self.session.relation(quote(spell.database, spell.store, plan.saved or "")):
            return None
        try:
            return map_subject(self.session, plan, table=self.subject.table)
        except RollbackError as error:
            if error.code is Code.SCHEMA_DRIFT:
                return None
            raise
