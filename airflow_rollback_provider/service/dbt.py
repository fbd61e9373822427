"""A run of dbt as a step: list what it will build, capture that, run it, and account for it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from airflow_rollback_provider.core.changes import Limits, Slice, Target
from airflow_rollback_provider.core.checks import Check
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.outside import Ending, OutsideStep, Protected
from airflow_rollback_provider.core.ports import Progress, Source
from airflow_rollback_provider.core.saga import StepState
from airflow_rollback_provider.effects.dbt.destination import prove, survey
from airflow_rollback_provider.effects.dbt.fence import Fence
from airflow_rollback_provider.effects.dbt.graph import downstream_of
from airflow_rollback_provider.effects.dbt.job import DbtJob
from airflow_rollback_provider.effects.dbt.process import Dbt
from airflow_rollback_provider.effects.dbt.profiles import Profile, duckdb_profile, postgres_profile
from airflow_rollback_provider.effects.dbt.results import Witness
from airflow_rollback_provider.effects.dbt.selection import Selection, select

if TYPE_CHECKING:
    from airflow_rollback_provider.service.outside import Turn
    from airflow_rollback_provider.service.sagas import SagaService


def plain_profile(source: Source, schema: str | None) -> Profile:
    makers: dict[str, Callable[..., Profile]] = {"duckdb": duckdb_profile, "postgres": postgres_profile}
    if source.engine not in makers:
        raise RollbackError(
            Code.UNKNOWN_ENGINE, f"No dbt profile can be made for {source.location}.", "Give profiles_dir."
        )
    return makers[source.engine](source, schema)


@dataclass(frozen=True)
class DbtStep:
    """
    :param writes: the tables that hooks and macros write.
    :param profile: makes one from the target and the job's schema, unless the job has its own.
    """

    name: str
    token: str
    target: Target
    job: DbtJob
    writes: Sequence[Slice] = ()
    sole_writer: bool = True
    checks: Sequence[Check] = ()
    pre_checks: Sequence[Check] = ()
    limits: Limits = field(default_factory=Limits)
    profile: Callable[[Source, str | None], Profile] = plain_profile
    consequences: Sequence[str] = ()


class DbtRun:
    """A step that has been listed, and has changed nothing yet."""

    def __init__(self, service: SagaService, step: DbtStep, dbt: Dbt, selection: Selection, say: Progress) -> None:
        self._service, self._step, self._dbt, self._selection, self._say = service, step, dbt, selection, say
        self._fence = Fence(selection, step.writes)
        self._fence.refuse_hooks()

    @property
    def outside(self) -> OutsideStep:
        step, fence, selection = self._step, self._fence, self._selection
        writes = tuple(fence.captured.values())
        work = Protected(step.target, writes, step.sole_writer, rebuilds=True)
        work = replace(work, replaces=fence.replaces, in_place=fence.in_place, doubts=fence.doubts)
        return OutsideStep(
            step.name,
            step.token,
            work,
            step.job.digest,
            checks=step.checks,
            pre_checks=step.pre_checks,
            limits=step.limits,
            asked=step.job.asked,
            reads=selection.reads,
            downstream=downstream_of(selection.manifest, [relation.node for relation in selection.relations]),
            consequences=step.consequences,
            contents=selection.code,
        )

    def perform(self, saga_id: str) -> StepState:
        """Raises if dbt fails, strays, or fails a test."""
        turn = self._service.enter(saga_id, self.outside)
        if turn.done:
            self._say(f"{self._step.name} has finished already, and dbt is not run again")
            return turn.finish()
        hide = self._service.journal.hide
        witness = Witness(self._dbt, self._selection, self._fence, self._say)
        try:
            status = self._dbt.run(witness.hear)
            outcome = witness.outcome(status)
        except BaseException:
            # The interruption may have cost a line of the log, so the doubts stand.
            report = witness.so_far()
            turn.report = replace(report, strayed=report.strayed or self._fence.doubts)
            self._fail(turn, Ending.LOST)
            raise
        turn.report = replace(outcome.report, failure=hide(outcome.report.failure))
        if outcome.error:
            self._fail(turn, Ending.LOST if status < 0 else Ending.FAILED)
            raise outcome.error
        return turn.finish()

    def kill(self) -> None:
        self._dbt.kill()

    def _fail(self, turn: Turn, ending: Ending) -> None:
        try:
            turn.fail(ending)
        except RollbackError as error:
            self._say(f"What dbt wrote will be looked at later. {error}")


@contextmanager
def listed(service: SagaService, step: DbtStep, say: Progress) -> Iterator[DbtRun]:
    """Raises if the step could not be undone. None of our connections stays open: DuckDB would shut dbt out."""
    job, source = step.job, service.targets.resolve(step.target)
    with service.targets.open(source, step.limits) as backend, backend.reading() as reader:
        destination = survey(source, reader, to_prove=job.has_own_profile)
    with TemporaryDirectory(prefix="rollback-dbt-") as folder:
        dbt = Dbt(job, Path(folder), None if job.has_own_profile else step.profile(source, job.schema))
        say(f"Asking dbt what it will {job.command}")
        run = DbtRun(service, step, dbt, select(dbt, destination), say)
        if job.has_own_profile:
            prove(dbt, destination)
        yield run
