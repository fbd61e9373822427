"""Has GX compute a suite's metrics in as few scans of the slice as it can."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from great_expectations.execution_engine.sqlalchemy_execution_engine import SqlAlchemyExecutionEngine
from great_expectations.validator.metric_configuration import MetricConfiguration

_REPEATS = "column_values.unique.unexpected_count"


class ThriftyEngine(SqlAlchemyExecutionEngine):
    """GX offers the metrics that are ready, in rounds, and bundles the aggregates of one round into a query.

    It offers again what was left unresolved, so the aggregates are put off until nothing else is ready.
    """

    def resolve_metrics(self, metrics_to_resolve: Iterable[MetricConfiguration], *args: Any, **kw: Any) -> Any:
        ready = list(metrics_to_resolve)
        ready = [metric for metric in ready if "metric_partial_fn" not in metric.metric_dependencies] or ready
        return super().resolve_metrics(ready, *args, **kw)


class PostgresEngine(ThriftyEngine):
    """GX counts repeated values with a window function, at which Postgres is several times slower than at grouping."""

    def resolve_metrics(self, metrics_to_resolve: Iterable[MetricConfiguration], *args: Any, **kw: Any) -> Any:
        ready = list(metrics_to_resolve)
        counts = {metric.id: self._repeats(metric) for metric in ready if metric.metric_name == _REPEATS}
        return counts or super().resolve_metrics(ready, *args, **kw)

    def _repeats(self, metric: MetricConfiguration) -> int:
        """The rows whose value is in another row too."""
        rows: Any = self.get_domain_records(metric.metric_domain_kwargs)
        column = sa.column(metric.metric_domain_kwargs["column"], sa.types.NullType)
        groups = (
            sa.select(sa.func.count().label("repeats"))
            .select_from(rows.subquery() if isinstance(rows, sa.Select) else rows)
            .where(column.is_not(None))
            .group_by(column)
            .having(sa.func.count() > 1)
            .subquery()
        )
        return int(self.execute_query(sa.select(sa.func.sum(groups.c.repeats))).scalar() or 0)
