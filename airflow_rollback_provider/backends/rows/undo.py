"""Runs an undo in the open transaction: judge, write, confirm, and save what it changed."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from airflow_rollback_provider.backends.base import UndoRequest
from airflow_rollback_provider.backends.rows import verdicts
from airflow_rollback_provider.backends.rows.choices import LEFT, Choices
from airflow_rollback_provider.backends.rows.confirm import rewritten_columns
from airflow_rollback_provider.backends.rows.multiset import bounds_of
from airflow_rollback_provider.backends.rows.program import Program
from airflow_rollback_provider.backends.rows.saved import (
    census_name,
    mirrored,
    own_rows,
    read_digest,
    save,
    shared,
    usable_key,
)
from airflow_rollback_provider.backends.rows.session import Beyond, Session
from airflow_rollback_provider.backends.rows.spelling import commas
from airflow_rollback_provider.backends.rows.subject import Subject
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.outcomes import REASONS, Reason, TableOutcome, UndoOutcome, left_behind
from airflow_rollback_provider.core.plans import TablePlan, UndoPlan
from airflow_rollback_provider.core.tables import Table

MENDING_ROUNDS = 2


class Undo:
    def __init__(self, session: Session, request: UndoRequest, watched: Sequence[Table] = ()) -> None:
        self._session = session
        self._request = request
        session.execute(session.spell.set(request.plan.settings))
        self.program = Program(session, request, watched)
        session.execute(self.program.tune())

    def verify_saved_rows(self) -> None:
        session, pending = self._session, 0
        self._say("Verifying the saved rows")
        for plan in self._request.plan.written:
            names = [plan.saved or "", *([census_name(plan)] if plan.census else [])]
            tables = [session.find(session.spell.saved(name)) for name in names]
            if tables[0] is None or None in tables:
                raise damaged(plan, "are missing")
            if not session.may(tables[0], "SELECT"):
                raise RollbackError(
                    Code.NO_PRIVILEGE,
                    f"This role may not read the saved rows of {plan.label}.",
                    "Undo as the role that made the change, or as a member of it.",
                )
            if len(tables[0].columns) != 5 + 2 * len(plan.columns) or read_digest(session, plan) != plan.digest:
                raise damaged(plan, "do not match the count and digest in their receipt")
            pending += session.count(own_rows(session.spell, plan), "NOT undone")
        if pending != self._request.pending:
            raise damaged(self._request.plan.written[0], "are not marked as the ledger says")

    def judge(self, passing: Collection[str] = ()) -> UndoOutcome:
        """What the undo would do. It is `applied` if the conflict mode lets it go ahead.

        :param passing: reasons for conflicts that may yet clear, and so are not counted as kept.
        """
        session, program, mode = self._session, self.program, self._request.on_conflict
        self._say("Comparing before, after and now")
        chosen = {subject: Choices.of(self._request, subject.plan) for subject in program.subjects}
        for subject, choices in chosen.items():
            if not subject.key and not subject.altered:
                subject.bounds = bounds_of(session, subject.table, subject.plan, subject.saved(), "k", subject.strict)
            session.execute(verdicts.classify(subject))
            if session.value(verdicts.vanished(subject)):
                session.execute(verdicts.explain_vanished(subject))
            session.execute([*program.holds(subject), *program.follows(subject), *verdicts.decide(subject, choices)])
            if choices.forces and subject.key:
                subject.written = self._differing(subject)
        # A row left alone may in turn block another, which matters only when the rest is to be written.
        leaving = [verdicts.leave(subject, choices, passing) for subject, choices in chosen.items() if choices.leaves]
        statements, conflicts = program.find_conflicts(), -1
        while True:
            session.execute(statements)
            outcome = UndoOutcome(
                applied=True,
                tables=tuple(map(self._tally, program.subjects)),
                notes=tuple(note for subject in program.subjects for note in subject.notes),
            )
            if not (mode == "skip" or leaving) or not statements or outcome.conflicts in {0, conflicts}:
                break
            conflicts = outcome.conflicts
        if leaving and outcome.conflicts:
            session.execute(leaving)
            outcome = replace(outcome, tables=tuple(map(self._tally, program.subjects)))
        accepted = sum(unreached(each.plan, self._counts(each)) for each, choices in chosen.items() if choices.forces)
        return ruled(outcome, self._request, accepted)

    def write(self) -> None:
        """Raises `Beyond` to ask for more tables to be watched, and `UNCONFIRMED` unless every table is right."""
        session, program = self._session, self.program
        self._say("Writing the undo")
        session.execute(program.write())
        self._say("Confirming by reading again")
        for rounds_left in reversed(range(1 + MENDING_ROUNDS * program.has_triggers)):
            self._require_explained()
            counts = [(table, int(session.value(query))) for table, query in program.confirmations()]
            wrong = [(table, count) for table, count in counts if count]
            if not wrong:
                return
            if rounds_left:
                session.execute(program.mend())
        where = commas(f"{count:,} in {table.label}" for table, count in wrong)
        if columns := [name for subject in program.subjects for name in self._rewritten(subject)]:
            where += f"; differing in {commas(columns)}"
        raise RollbackError(
            Code.UNCONFIRMED,
            f"Read again after the undo, some rows were not as they should be ({where}), so nothing was changed.",
            "A trigger or a cascade rewrites them. If a column is meant to change, undo with --volatile COLUMN; "
            "otherwise disable the trigger for the undo.",
        )

    def seal(self, outcome: UndoOutcome, *, may_mirror: bool = False) -> UndoOutcome:
        """Save what the undo changed, so that it can itself be undone, and mark the rows that it settled.

        :param may_mirror: the step's saved rows are kept for as long as the undo's would be.
        """
        session, plan = self._session, self._request.plan
        subjects = sorted(self.program.subjects, key=lambda subject: plan.written.index(subject.plan))
        mirrors = may_mirror and self._is_exact_reverse(outcome)
        tables = tuple(self._save(each, f"{self._request.attempt}_{i}", mirrors) for i, each in enumerate(subjects))
        self.mark_settled(outcome)
        session.execute(session.spell.advance_sequences(plan.sequences))
        redo = UndoPlan(tables, plan.attribution, plan.settings, self.program.began, batch=plan.batch)
        return replace(outcome, redo=redo)

    def mark_settled(self, outcome: UndoOutcome) -> None:
        if not outcome.spares_rows:
            return
        for subject in self.program.subjects:
            self._session.execute(
                f"UPDATE {self._session.spell.saved(subject.plan.saved or '')} SET undone = TRUE "
                f"WHERE rid IN (SELECT rid FROM {subject.work} WHERE NOT ({verdicts.IN_CONFLICT}))"
            )

    def _say(self, phase: str) -> None:
        if not self._request.plan.batch:
            self._session.progress(phase)

    def _require_explained(self) -> None:
        query = self.program.unexplained()
        names = [name for (name,) in self._session.query(query)] if query else []
        if names:
            raise Beyond(self._session.written_tables(names))

    def _rewritten(self, subject: Subject) -> list[str]:
        flags = self._session.query(rewritten_columns(subject, self.program.began))[0] if subject.key else ()
        return [subject.table.stored[i].name for i, flag in enumerate(flags) if flag]

    def _differing(self, subject: Subject) -> list[int]:
        """A row that someone put back under our key may differ in any column."""
        flags = commas(f"bool_or(NOT {subject.same(i, 'w.n', 'w.t')})" for i in subject.mapped)
        (row,) = self._session.query(f"SELECT {flags} FROM {subject.work} w WHERE act = 'update'")
        return [i for i in subject.mapped if row[i] or i in subject.written]

    def _tally(self, subject: Subject) -> TableOutcome:
        return tallied(subject.plan.label, self._counts(subject))

    def _counts(self, subject: Subject) -> Sequence[Sequence[Any]]:
        return self._session.query(
            f"SELECT op, verdict, act IS NOT NULL, forced, merged, count(*) FROM {subject.work} GROUP BY 1, 2, 3, 4, 5"
        )

    def _is_exact_reverse(self, outcome: UndoOutcome) -> bool:
        """Every saved row was found just as the step left it, and was put back."""
        request, subjects = self._request, self.program.subjects
        if request.plan.batch or request.pending != request.plan.rows or self.program.has_triggers or outcome.notes:
            return False
        for subject in subjects:
            plan = subject.plan
            if subject.is_loose or subject.altered or plan.inverted or plan.lost or plan.unsure:
                return False
            if (subject.key and not subject.key_is_enforced) or (subject.table.partitioned and plan.deleted):
                return False
        unusual = "verdict <> 'clean' OR act IS NULL OR forced OR merged OR assisted"
        return not any(self._session.count(subject.work, unusual) for subject in subjects)

    def _save(self, subject: Subject, name: str, mirrors: bool) -> TablePlan:
        session, table, plan = self._session, subject.table, subject.plan
        every = range(len(table.stored))
        place = commas(f"r{i}" for i in range(session.spell.row_id_width))
        gone, new = (
            f"(SELECT {place}, {commas(f'{side}{i} AS c{i}' for i in every)} FROM {subject.work} WHERE {which})"
            for side, which in (("n", "act <> 'insert'"), ("t", "act <> 'delete'"))
        )
        session.require_unraced(table, gone)
        if mirrors:
            return mirrored(session, table, plan)

        def names(places: Sequence[int] | set[int]) -> tuple[str, ...]:
            return tuple(table.stored[i].name for i in places)

        redo = TablePlan(
            plan.schema,
            plan.name,
            plan.label,
            None if subject.altered else plan.where,
            key=names(subject.key) and usable_key(session, table, names(subject.key), gone, new),
            volatile=names(subject.volatile),
            stamped=names(subject.stamped),
            declared=plan.declared,
            direct=plan.direct,
            saved=name,
        )
        if batch := self._request.plan.batch:
            redo = shared(session, table, redo, batch, self._request.key)
        # Without a key, a restored row that a trigger or a default has filled in would pass for someone else's.
        exact = bool(redo.key) or len(subject.strict) == len(table.stored)
        return save(session, table, redo, gone, new, tally=exact and not redo.share)


def tallied(label: str, rows: Sequence[Sequence[Any]]) -> TableOutcome:
    """From the counts of a work table's rows by `op`, `verdict`, whether they have an `act`, `forced` and `merged`."""
    counts = dict.fromkeys(("removed", "reverted", "restored", "already", "merged", "overwritten", "left"), 0)
    conflicts: dict[str, int] = {}
    for op, verdict, acts, forced, merged, count in rows:
        if verdict == LEFT:
            counts["left"] += count
            continue
        if verdict not in {"clean", "done"}:
            conflicts[verdict] = conflicts.get(verdict, 0) + count
            continue
        counts[{"i": "removed", "u": "reverted", "d": "restored"}[op] if acts else "already"] += count
        counts["merged"] += count if acts and merged else 0
        counts["overwritten"] += count if forced else 0
    return TableOutcome(label, conflicts=dict(sorted(conflicts.items())), **counts)


def unreached(plan: TablePlan, rows: Sequence[Sequence[Any]]) -> int:
    """How many rows of ours an overwrite did not find, from the counts that `tallied` takes.

    Without a key, a row that is gone is not itself the conflict: the rest of the step's rows are, on its account.
    """
    doubted = not plan.key and plan.deleted and any(forced for _, _, _, forced, _, _ in rows)
    return sum(
        count
        for op, verdict, acts, forced, _, count in rows
        if not acts and ((forced and verdict == "clean") or (doubted and op == "i" and verdict == "done"))
    )


def ruled(outcome: UndoOutcome, request: UndoRequest, accepted: int) -> UndoOutcome:
    """Whether the conflict mode lets a judged undo go ahead.

    `accepted` rows were to be overwritten, and are not there. An edited key may hide them, so they are not confirmed.
    """
    writes = any(table.removed or table.reverted or table.restored for table in outcome.tables)
    if outcome.conflicts and not (request.on_conflict == "skip" and writes):
        problem = conflict_problem(outcome, "rulings" if request.rulings else request.on_conflict)
        return replace(outcome, applied=False, problem=problem)
    remains = [*outcome.remains, *left_behind(outcome.tables)]
    if accepted:
        rows = "row that we wrote was" if accepted == 1 else "rows that we wrote were"
        remains.append(f"{accepted:,} {rows} deleted by others, or may live on with our values under an edited key")
    return replace(outcome, remains=tuple(remains))


def damaged(plan: TablePlan, what: str) -> RollbackError:
    return RollbackError(
        Code.SAVED_ROWS_DAMAGED,
        f"The saved rows of {plan.label} (_rollback.{plan.saved}) {what}. Nothing was changed.",
        "Restore that table from a backup, and undo again.",
    )


def conflict_problem(outcome: UndoOutcome, mode: str) -> Problem:
    found = [
        f"{count:,} in {table.label}, where {REASONS[Reason(reason)]}"
        for table in outcome.tables
        for reason, count in table.conflicts.items()
    ]
    fix = {
        "stop": "Look at the rows with --dry-run --sample. Then settle them, or undo with "
        "--on-conflict skip or overwrite.",
        "rulings": "Look at the rows again, and decide on each. A row is not restored if it has changed since it "
        "was shown, or if that would remove other writers' further rows or break a constraint.",
        "keep": "Settle these by hand, and undo again.",
        "schema": "Settle those rows, or undo with --on-conflict overwrite, which saves their values first.",
        "skip": "Settle the rows, undo with --on-conflict overwrite, or accept the result with `keep`.",
        "overwrite": "Overwriting never removes other writers' further rows or breaks a constraint. "
        "Settle these by hand.",
    }[mode]
    rows = "row is" if outcome.conflicts == 1 else "rows are"
    message = f"{outcome.conflicts:,} {rows} in conflict, so nothing was changed: {'; '.join(found)}."
    return Problem(Code.CONFLICT.value, message, fix)
