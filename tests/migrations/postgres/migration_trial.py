"""A trial whose judge is `pg_dump`."""

from __future__ import annotations

from airflow_rollback_provider.core.changes import Step, Target
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.migrations import Migration, SchemaPlan
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.service.results import Result
from airflow_rollback_provider.testing.conformance.base import CREATE_S0
from airflow_rollback_provider.testing.trial import Trial, code_of
from tests.migrations.postgres.dumps import Dump, dump, notes_of


def schema_plan(result: Result) -> SchemaPlan:
    assert result.error is None
    [step] = result.steps
    return step.plan.schema


class MigrationTrial(Trial):
    def dump(self) -> Dump:
        return dump(self.db.psql.with_name("pg_dump"), self.db.url)

    def start_over(self, setup: str) -> None:
        self.db.execute(f"DROP SCHEMA public CASCADE; CREATE SCHEMA public; {CREATE_S0}; {setup}")

    def twin(self, setup: str, theirs: str) -> Dump:
        """What `theirs` makes of `setup` with no migration. Afterwards only `setup` has run."""
        self.start_over(setup)
        self.db.execute(theirs)
        twin = self.dump()
        self.start_over(setup)
        return twin

    def step(self, change: str | Migration, name: str = "change") -> Step:
        return Step(name, Target(self.db.url), Migration(change) if isinstance(change, str) else change)

    def attempt(self, sql: str, **options) -> Result:
        return self.client.run(self.db.url, Migration(sql, **options))

    def migrate(self, sql: str, **options) -> str:
        """Run a migration that must commit, and return its saga's id."""
        result = self.attempt(sql, **options)
        assert result.state is State.COMMITTED, str(result.error)
        return result.saga_id

    def assert_is(self, expected: Dump, *results: Result) -> None:
        """Columns may have moved only as the plans in `results` announced."""
        faults = expected.faults(self.dump(), [note for result in results for note in notes_of(result)])
        assert not faults, "\n".join(faults)

    def restore(self, saga_id: str, expected: Dump, on_conflict: str = "stop") -> Result:
        result = self.client.undo(saga_id, on_conflict)
        assert (result.state, result.error) == (State.ROLLED_BACK, None), f"{result.state}: {result.error}"
        self.assert_is(expected, result)
        return result

    def cycle(self, sql: str, **options) -> None:
        """Apply, undo, and apply again."""
        before = self.dump()
        self.finish_cycle(self.migrate(sql, **options), before)

    def finish_cycle(self, saga_id: str, before: Dump) -> None:
        after = self.dump()
        assert after != before, "The migration changed nothing."
        self.restore(saga_id, before)
        self.reapply(saga_id)
        differences = after.differences(self.dump())
        assert not differences, "\n".join(["After the reapply:", *differences])

    def refused(self, code: Code, sql: str, **options) -> str:
        """Run a migration that must be refused with nothing changed. Returns the error's text."""
        before = self.dump()
        result = self.attempt(sql, **options)
        assert (result.state, code_of(result)) == (State.REFUSED, code), f"{result.state}: {result.error}"
        self.assert_is(before)
        assert result.error.fix
        return str(result.error)

    def stopped(self, saga_id: str, *codes: Code, on_conflict: str = "stop") -> Result:
        """An undo that must change nothing."""
        before = self.dump()
        result = self.client.undo(saga_id, on_conflict)
        self.assert_is(before)
        assert result.state is State.COMMITTED and code_of(result) in codes, f"{result.state}: {result.error}"
        return result
