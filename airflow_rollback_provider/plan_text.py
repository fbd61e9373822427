"""A migration's plan in words, for the command line and the task log. It holds no row value."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from airflow_rollback_provider.core.migrations import Classified, Doomed, Mode, SchemaChange, SchemaPlan
from airflow_rollback_provider.core.plans import TablePlan, UndoPlan
from airflow_rollback_provider.sql.masking import mask

UNDO_NOT_USED = "The given undo is not used, since the migration runs in parts: the derived one is."


class Section(NamedTuple):
    """The entries of a `sql` section may span lines, and are not to be wrapped."""

    title: str
    entries: list[str]
    sql: bool = False


def sections(plan: UndoPlan) -> list[Section]:
    """Nothing for a plan that is not a migration's."""
    schema = plan.schema
    if schema is None:
        return []
    found = [
        Section("Statements", statements(schema.statements)),
        Section("Changes", [*map(change, schema.changes)] or ["none to the schema"]),
        Section("Derived undo" if schema.given else "Undo", list(undo(plan)), sql=True),
        Section("Given undo", _terminated(schema.given), sql=True),
        Section("Locks", list(schema.locks)),
        Section("Data saved", [*map(_saved, plan.written), *_copied(schema)] or ["none"]),
        Section("Dependents", list(schema.dependents)),
        Section("Rows touched", [f"{label}: {_rows(rows)}" for label, rows in schema.touched.items()]),
        Section("Notes", [*schema.notes, *map(_doomed, schema.inverse.doomed), *_outside(schema)]),
        Section("Remains after an undo", list(dict.fromkeys([*schema.remains, *plan.remains]))),
        Section("Proof", [schema.proof] if schema.proof else []),
    ]
    return [section._replace(entries=[*map(mask, section.entries)]) for section in found if section.entries]


def text(plan: UndoPlan) -> str:
    lines = []
    for section in sections(plan):
        lines += [f"{section.title}:", *(f"  {line}" for entry in section.entries for line in entry.splitlines())]
    return "\n".join(lines)


def ignores_given_undo(plans: Iterable[UndoPlan | None]) -> bool:
    """One undo cannot be proven for a migration that commits in parts, or outside a transaction."""
    schemas = [plan.schema for plan in plans if plan and plan.schema]
    return bool(schemas) and not any(schema.given for schema in schemas)


def statements(said: Iterable[Classified]) -> list[str]:
    return [
        f"{each.number}. {each.name} (line {each.line}): {each.reversibility}"
        + (f". {each.reason[0].upper()}{each.reason[1:]}" if each.reason else "")
        for each in said
    ]


def change(what: SchemaChange) -> str:
    return f"{what.action} {what.kind} {what.name}" + (f" ({what.detail})" if what.detail else "")


def undo(plan: UndoPlan) -> Iterator[str]:
    """The derived undo, not masked. What it does with saved rows stands between the statements, as comments."""
    yield from _terminated(plan.schema.inverse.prepare if plan.schema else ())
    for table in plan.written:
        counts = {"remove": table.inserted, "revert": table.updated, "restore": table.deleted}
        yield f"-- {table.label}: " + ", ".join(f"{verb} {_rows(rows)}" for verb, rows in counts.items() if rows)
    yield from _terminated(plan.schema.inverse.finish if plan.schema else ())
    if plan.empty:
        yield "-- none"


def _terminated(texts: Sequence[str]) -> list[str]:
    return [each.strip().removesuffix(";") + ";" for each in texts]


def _saved(table: TablePlan) -> str:
    columns = f", with the values of {', '.join(table.lost)}" if table.lost else ""
    matched = f"by {', '.join(table.key)}" if table.key else "as whole rows, since there is no key"
    return f"{table.label}: {_rows(table.rows)}{columns}, matched {matched}"


def _copied(schema: SchemaPlan) -> list[str]:
    return [f"{shift.label}: a copy of its rows, in {shift.kept}" for shift in schema.inverse.shifts if shift.kept]


def _doomed(doomed: Doomed) -> str:
    what = doomed.label if doomed.whole else f"{', '.join(doomed.columns)} of {doomed.label}"
    return f"The undo drops {what}. What others write there is a conflict."


def _outside(schema: SchemaPlan) -> list[str]:
    why = "It runs outside a transaction"
    return [why + ("." if schema.mode == Mode.MAINTENANCE else ", once its undo is saved.")] * schema.runs_after_commit


def _rows(number: int) -> str:
    return f"{number:,} row{'' if number == 1 else 's'}"
