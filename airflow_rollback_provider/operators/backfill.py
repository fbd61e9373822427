"""Loading one slice of a table as a step."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from airflow_rollback_provider.core.changes import (
    BACKFILL_MODES,
    Backfill,
    Batches,
    Parameters,
    Slice,
    is_arrow,
    one_of,
)
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.operators.step import StepOperator


class BackfillOperator(StepOperator):
    """Loads the rows of `select`, or of the files in `source`, into the slice of `table` that `where` names.

    :param where: the slice; `None` for the whole table.
    :param select: a query, or a `.sql` file that holds one.
    :param source: files. On Delta and Iceberg it may be a function that returns Arrow batches, and that may take
        values of the task's context by name.
    :param mode: `replace` the slice, `append` to it, or `merge` into it by key.
    :param key: the columns that identify a row; the primary key by default.
    :param volatile: columns that triggers rewrite.
    :param allow_empty: whether loading no rows is a success.
    :param load_options: on a warehouse, how it is to read the files.
    """

    template_fields: Sequence[str] = (
        *StepOperator.template_fields,
        *("table", "where", "select", "source", "key", "load_options"),
    )
    template_fields_renderers: ClassVar[dict[str, str]] = {"select": "sql", "where": "sql", "parameters": "json"}

    def __init__(
        self,
        *,
        table: str,
        where: str | None,
        mode: str,
        select: str | os.PathLike[str] | None = None,
        source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | Callable[..., Any] | None = None,
        key: str | Sequence[str] | None = None,
        volatile: str | Sequence[str] = (),
        allow_empty: bool = False,
        load_options: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        one_of("mode", mode, BACKFILL_MODES)
        if (select is None) == (source is None):
            raise RollbackError(
                Code.BAD_ARGUMENT, f"{self.task_id} needs one place to load from.", "Give either select= or source=."
            )
        self.table = table
        self.where = where
        self.mode = mode
        self.select = select
        # Not a template field, which Airflow would store with the task and show.
        self.batches = source if is_arrow(source) else None
        self.source = None if is_arrow(source) else _as_text(source)
        self.key = key
        self.volatile = volatile
        self.allow_empty = allow_empty
        self.load_options = load_options

    def change(self) -> Backfill:
        select = None if self.select is None else str(self.select)
        for_where = self._parameters_for(self.where)
        for_select = self._parameters_for(select) if for_where else self.parameters
        into = Slice(self.table, self.where, self.key, self.volatile, for_where)
        source = self.source if self.batches is None else Batches(self._take_batches)
        return Backfill(into, select, self.mode, self.allow_empty, self.slices(), for_select, source, self.load_options)

    def _take_batches(self) -> Any:
        from airflow.sdk import get_current_context

        from airflow_rollback_provider.effects.python import call

        try:
            return call(self.batches, get_current_context()) if callable(self.batches) else self.batches
        except Exception:
            self.log.exception("The function that gives the batches failed.")
            raise

    def _parameters_for(self, text: str | None) -> Parameters:
        """Positional values go only to a text that has places for them."""
        from airflow_rollback_provider.sql import bind

        if not text:
            return None
        if self.parameters and not isinstance(self.parameters, Mapping):
            from airflow_rollback_provider.hooks import dialect_of

            dialect = dialect_of(self.conn_id)
            try:
                bind(text, self.parameters, dialect)
            except RollbackError:
                return None
        return self.parameters


def _as_text(source: Any) -> Any:
    """Airflow renders no template in a `Path`."""
    if isinstance(source, list | tuple):
        return [_as_text(each) for each in source]
    return os.fspath(source) if isinstance(source, os.PathLike) else source
