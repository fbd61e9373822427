"""An undo as SQL that a person can run with no tool of ours: the service's own statements, and its guards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from airflow_rollback_provider.backends.base import BY_HAND, BY_HAND_IN_PART, UndoRequest
from airflow_rollback_provider.backends.rows import verdicts
from airflow_rollback_provider.backends.rows.choices import Choices
from airflow_rollback_provider.backends.rows.markers import marker_insert, marker_query
from airflow_rollback_provider.backends.rows.program import Program
from airflow_rollback_provider.backends.rows.saved import DIGEST_SETTINGS, digest_query
from airflow_rollback_provider.backends.rows.session import Session
from airflow_rollback_provider.backends.rows.spelling import MARKERS, TARGET
from airflow_rollback_provider.backends.rows.undo import MENDING_ROUNDS

_HEADER = """\
-- Run the whole file on the database that was changed, as the role that changed it: psql -f, or duckdb DB -f.
-- It removes only the saga's own writes, and keeps other writers' rows and cells. Each step is one transaction,
-- which reads its tables again before it commits. At a conflict it fails, and that step changes nothing.
-- It holds no row values, and leaves a marker from which the ledger catches up.
"""
_USE_COMMAND = "Nothing was changed. Use `airflow-rollback undo --dry-run` to see why."


def write_script(session: Session, requests: Sequence[UndoRequest], target_id: str) -> str:
    sections = [_HEADER]
    for number, request in enumerate(requests):
        with session.transaction():
            section = _section(session, request, target_id, requests[number - 1].key if number else None)
        sections.append(f"-- Undo {number + 1} of {len(requests)}: {request.pending:,} rows\n{section}")
    return "\n".join(sections)


def _section(session: Session, request: UndoRequest, target_id: str, previous: str | None) -> str:
    spell, plan = session.spell, request.plan
    session.execute(spell.set(plan.settings))
    # The later steps are wholly undone by the time this one runs.
    request = replace(request, unresolved=())
    program = Program(session, request)
    if program.has_triggers:
        program = Program(session, request, program.tables)

    def require(query: str, expected: object, message: str) -> str:
        return spell.assertion(f"SELECT CASE WHEN ({query}) = {spell.literal(expected)} THEN 0 ELSE 1 END", message)

    def absent(query: str, message: str) -> str:
        return spell.assertion(f"SELECT count(*) FROM ({query}) x", message)

    statements = [
        require(f"SELECT id FROM {TARGET}", target_id, "This is not the database that was changed."),
        absent(marker_query(spell, request.key), "This step was undone, or partly so, since this file was made."),
    ]
    if previous:
        by_hand = f"SELECT left(attempt, {len(BY_HAND)}) FROM ({marker_query(spell, previous)}) x"
        statements.append(require(by_hand, BY_HAND, f"A later step is not undone. {_USE_COMMAND}"))
    statements += spell.set(plan.settings | DIGEST_SETTINGS)
    damaged = "The saved rows do not match their receipt. Nothing was changed."
    statements += [require(digest_query(spell, table), table.digest, damaged) for table in plan.written]
    statements += [*spell.set(plan.settings), *program.tune()]
    drifted = "A table has been altered since this file was made. Get a new one with `airflow-rollback show --sql`."
    statements += [require(query, session.value(query), drifted) for query in map(spell.signature, program.tables)]
    for subject in program.subjects:
        if detached := spell.detached(subject.table, subject.plan.partitions):
            statements.append(absent(detached, drifted))
        statements += [*verdicts.classify(subject), *verdicts.explain_vanished(subject), *program.holds(subject)]
        statements += [*program.follows(subject), *verdicts.decide(subject, Choices())]
    judged = " UNION ALL ".join(f"SELECT verdict, assisted FROM {subject.work}" for subject in program.subjects)
    assisted = f"EXISTS (SELECT 1 FROM ({judged}) y WHERE assisted)"
    # This file knows nothing of changes made after it, and one of those may be what put the rows back.
    changes = f"SELECT count(*) FROM {MARKERS} WHERE name LIKE '%/apply/%'"
    built_on = f"SELECT 1 WHERE ({changes}) <> {session.value(changes)} AND {assisted}"
    mark = f"CASE WHEN {assisted} THEN '{BY_HAND_IN_PART}' ELSE '{BY_HAND}' END"
    statements += [
        require(f"SELECT count(*) FROM ({judged}) x", request.pending, damaged),
        *program.find_conflicts(),
        absent(f"SELECT 1 FROM ({judged}) y WHERE {verdicts.IN_CONFLICT}", f"Rows are in conflict. {_USE_COMMAND}"),
        absent(built_on, f"A later saga may have written the same rows. {_USE_COMMAND}"),
        *program.write(),
        *program.mend() * (MENDING_ROUNDS * program.has_triggers),
    ]
    if unexplained := program.unexplained():
        statements.append(absent(unexplained, f"A trigger or a cascade wrote to other rows. {_USE_COMMAND}"))
    unconfirmed = f"Read again, some rows were not as they should be. {_USE_COMMAND}"
    statements += [spell.assertion(query, unconfirmed) for _, query in program.confirmations()]
    statements += [*spell.advance_sequences(plan.sequences), marker_insert(spell, request.key, mark)]
    return spell.script(program.tables, statements, program.temps)
