"""One step's undo as lists of statements, which the service runs and a script spells out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from airflow_rollback_provider.backends.base import UndoRequest
from airflow_rollback_provider.backends.rows import constraints, restore, verdicts
from airflow_rollback_provider.backends.rows.choices import LEFT
from airflow_rollback_provider.backends.rows.confirm import Watch, unrestored
from airflow_rollback_provider.backends.rows.rules import stamped_columns
from airflow_rollback_provider.backends.rows.saved import positions
from airflow_rollback_provider.backends.rows.session import Session
from airflow_rollback_provider.backends.rows.subject import Subject, map_subject
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.plans import TablePlan
from airflow_rollback_provider.core.tables import Table

MOST_LATER = 100
"""Past this many later changes to a table, their rows are not looked up one by one."""


class Program:
    """Building one reads the catalog and writes nothing. `watched` are tables that triggers were seen to write."""

    def __init__(self, session: Session, request: UndoRequest, watched: Sequence[Table] = ()) -> None:
        self._session = session
        self._request = request
        self.began = session.clock()
        plan = request.plan
        subjects = [map_subject(session, table, plan.began, request.volatile) for table in plan.written]
        self.subjects = _parents_first(subjects)
        self._by_label = {subject.table.label: subject for subject in subjects}
        self.has_triggers = any(subject.rules.triggers for subject in subjects)
        self._first = _written_first(self.subjects) if self.has_triggers else self.subjects
        self._second = [subject for subject in self.subjects if subject not in self._first]
        reached = session.reached_from([subject.table for subject in subjects])
        whole = {table.label: table for table in [*watched, *reached, *(subject.table for subject in self._second)]}
        tables = whole | {label: subject.table for label, subject in self._by_label.items()}
        own = {label: session.rules(table).triggers for label, table in tables.items()}
        every = [trigger for triggers in own.values() for trigger in triggers]
        stamped = {
            label: set(positions(table, stamped_columns(table, own[label], every))) for label, table in tables.items()
        }
        for label, subject in self._by_label.items():
            subject.stamped = (subject.stamped | stamped[label]) - set(subject.key)
            subject.with_settled = request.with_settled
        self.watches = [self._watch(tables[label], stamped[label]) for label in whole]
        self.counts = session.temp_name()

    @property
    def tables(self) -> list[Table]:
        found = [*(subject.table for subject in self.subjects), *(watch.table for watch in self.watches)]
        return list({table.label: table for table in found}.values())

    @property
    def temps(self) -> list[str]:
        return [*(subject.work for subject in self.subjects), *(watch.image for watch in self.watches)]

    def tune(self) -> list[str]:
        return self._session.spell.tune(keyless=not all(subject.key for subject in self.subjects))

    def holds(self, subject: Subject) -> list[str]:
        unresolved, later = (
            [table for table in tables if table.label == subject.plan.label]
            for tables in (self._request.unresolved, self._request.later)
        )
        later = [*unresolved, *(later if len(later) <= MOST_LATER else _batches_joined(later))]
        if self._request.is_hidden(subject.plan, subject.sources):
            return [verdicts.hold(subject, "TRUE")]
        others = map(self._later_subject, later) if len(later) <= MOST_LATER else [None]
        return [*verdicts.hold_twins(subject), *(verdicts.hold_for(subject, other) for other in others)]

    def follows(self, subject: Subject) -> list[str]:
        """Where a person kept a row in a later step, the same cells stay in this one too."""
        kept = _batches_joined([table for table in self._request.kept if table.label == subject.plan.label])
        return [verdicts.hold_for(subject, self._later_subject(table), LEFT) for table in kept]

    def find_conflicts(self) -> list[str]:
        return [
            statement for subject in self.subjects for statement in constraints.find_conflicts(subject, self._by_label)
        ]

    def write(self) -> list[str]:
        """Tables that only triggers wrote come last: the same triggers may by then have put them right."""
        session, spell = self._session, self._session.spell
        statements = [statement for watch in self.watches for statement in watch.copy()]
        statements += spell.count_writes(self.counts)
        for subject in self._first:
            may_replace = session.may(subject.table, "DELETE") and session.may(subject.table, "INSERT")
            statements += restore.make_room(subject, may_replace)
        writes = [restore.first_writes(subject, self.has_triggers) for subject in self._first]
        statements += spell.write_together(
            [statement for write in reversed(writes) for statement in write.deletes],
            [statement for write in writes for statement in write.updates],
            [statement for write in writes for statement in write.inserts],
        )
        for subject in self._first:
            if subject.plan.deleted and session.may(subject.table, "UPDATE"):
                statements += restore.restamp(subject)
        statements += spell.flush_deferred()
        return statements + [
            statement for subject in self._second for statement in restore.later_writes(subject, self.began)
        ]

    def mend(self) -> list[str]:
        """Take back what the undo's own triggers did to the rows being restored, and the rows that they appended."""
        statements = [statement for subject in self.subjects for statement in restore.later_writes(subject, self.began)]
        may_delete = [watch for watch in self.watches if self._session.may(watch.table, "DELETE")]
        return statements + [watch.remove_appended() for watch in may_delete]

    def unexplained(self) -> str | None:
        expected: dict[Table, str | None] = {
            subject.table: restore.expected_versions(subject) for subject in self.subjects
        }
        return self._session.spell.unexplained_writes(
            self.counts, expected | {watch.table: None for watch in self.watches}
        )

    def confirmations(self) -> list[tuple[Table, str]]:
        """Each query counts rows of its table that are wrong."""
        restored = [(subject.table, unrestored(subject, self.began)) for subject in self.subjects]
        return restored + [(watch.table, watch.strays()) for watch in self.watches]

    def _watch(self, table: Table, stamped: set[int]) -> Watch:
        self._session.require_watchable(table)
        subject = self._by_label.get(table.label)
        named = {i for i, column in enumerate(table.stored) if column.name in self._request.volatile}
        loose = subject.volatile | subject.stamped if subject else stamped | named
        compared = [i for i in range(len(table.stored)) if i not in loose]
        return Watch(self._session.spell, table, self._session.temp_name(), compared, subject)

    def _later_subject(self, plan: TablePlan) -> Subject | None:
        saved = self._session.find(self._session.spell.saved(plan.saved or ""))
        if saved is None or not self._session.may(saved, "SELECT"):
            return None
        try:
            return map_subject(self._session, plan, 0)
        except RollbackError as error:
            if error.code is Code.SCHEMA_DRIFT:
                return None
            raise


def _batches_joined(plans: list[TablePlan]) -> list[TablePlan]:
    """One plan for all the rows of each table of saved rows."""
    joined: dict[object, TablePlan] = {}
    for plan in plans:
        known = joined.get((plan.saved, plan.key), plan)
        joined[plan.saved, plan.key] = replace(known, share=0, changed=tuple({*known.changed, *plan.changed}))
    return list(joined.values())


def _parents_first(subjects: list[Subject]) -> list[Subject]:
    by_label = {subject.table.label: subject for subject in subjects}
    parents = {
        label: [key.parent.label for key in subject.rules.outgoing if key.parent.label in by_label.keys() - {label}]
        for label, subject in by_label.items()
    }
    try:
        return [by_label[label] for label in TopologicalSorter(parents).static_order()]
    except CycleError:
        return subjects


def _written_first(subjects: list[Subject]) -> list[Subject]:
    """The tables that the statements named, and those whose rows hang on them by foreign keys."""
    labels = {subject.table.label for subject in subjects if subject.plan.direct}
    if not labels:
        return subjects
    for _ in subjects:
        for subject in subjects:
            if subject.table.label in labels:
                labels |= {key.child.label for key in subject.rules.incoming}
                if subject.plan.deleted:
                    labels |= {key.parent.label for key in subject.rules.outgoing if _restores(subjects, key.parent)}
    return [subject for subject in subjects if subject.table.label in labels]


def _restores(subjects: list[Subject], table: Table) -> bool:
    return any(subject.table.label == table.label and subject.plan.deleted for subject in subjects)
