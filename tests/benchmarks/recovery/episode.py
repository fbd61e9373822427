"""One seeded episode: a saga, other writers, a stop, and its recovery by each method."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from random import Random

from airflow_rollback_provider.checks import SqlCheck
from airflow_rollback_provider.core.changes import Slice, SqlChange
from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.saga import SagaSpec, State
from airflow_rollback_provider.service.results import Result
from tests.benchmarks.recovery import baselines
from tests.benchmarks.recovery.model import BYSTANDER, KEYED, THEIRS
from tests.benchmarks.recovery.oracle import Oracle
from tests.benchmarks.recovery.script import Planned, Script
from tests.benchmarks.recovery.sites import Site, Watch
from tests.benchmarks.recovery.strikes import strike
from tests.benchmarks.recovery.tasks import Tasks

STOPS = {"statement": 3, "check": 2, "last_check": 2, "rejection": 1, "kill": 5, "kill_in_undo": 2, "halt": 3}
FAILING = [SqlCheck(f"SELECT id FROM {KEYED}")]
REAPPLIED = 0.15
"""The share of finished undos that are then taken back, and made again."""
VISITED = 0.3
"""The share of waiting sagas beside which an unrelated one runs."""


class Episode:
    def __init__(self, site: Site, seed: int) -> None:
        self.site, self.seed, self.random = site, seed, Random(seed)
        self.script = Script(self.random)
        self.model = self.script.model
        self.stop = self.random.choices(list(STOPS), list(STOPS.values()))[0]
        self.counts, self.watch = Counter(), Watch()
        self.kinds: list[str] = []
        self.struck = None
        site.reset(self.model.tables)
        self.tasks = Tasks(site.place)
        self.client = self.tasks.client

    def play(self) -> dict:
        with closing(self.client.ledger):
            self._go_wrong()
            state, score = self._recover()
        methods = {"ours": _scored(score, self.watch)}
        oracle = Oracle(self.model)
        for method in baselines.BASELINES:
            watch = baselines.recover(method, self.site, self.model)
            methods[method] = _scored(oracle.score(self.site.read()), watch)
        engine = "duckdb" if self.site.place.is_duckdb else "postgres"
        story = {"seed": self.seed, "engine": engine, "steps": self.kinds, "stop": self.stop, "struck": self.struck}
        return {**story, "state": state.value, "counts": dict(+self.counts), "methods": methods}

    def _go_wrong(self) -> None:
        random, tasks = self.random, self.tasks
        on_check_failure = random.choice(("rollback", "escalate"))
        spec = SagaSpec("dana", "shop", key="episode", on_check_failure=on_check_failure, origin={"process": True})
        tasks.saga_id = self.client.begin(spec).id
        planned = random.choice((2, 3, 3, 4))
        done = planned if self.stop == "last_check" else random.randrange(1, planned)
        for _ in range(done):
            self._run(self.script.step(), tasks.run)
            self._others_write()
        self.queued = max(planned - done - 1, 0)
        if self.stop == "last_check":
            self._fails(lambda: tasks.publish(FAILING))
        elif self.stop == "check":
            self._run(self.script.step("replace"), lambda step: self._fails(lambda: tasks.run(step, FAILING)))
        elif self.stop == "rejection":
            self._fails(lambda: tasks.run(self.script.step("mail"), answer="reject"))
        elif self.stop == "kill":
            self._run(self.script.step(), lambda step: self._strike(lambda forked: forked.run(step)))
        elif self.stop == "halt":
            self._run(self.script.step(), lambda step: self._strike(lambda forked: forked.run(step), self._halt))
        else:
            broken = SqlChange([f"UPDATE {KEYED} SET amount = 0", f"UPDATE {KEYED} SET day = CAST(status AS integer)"])
            self._fails(lambda: tasks.run(Planned("broken", "update", KEYED, broken)))
        self._others_write()
        if self.stop == "halt":
            self._try_queued()

    def _recover(self) -> tuple[State, Counter]:
        """The machine goes as far as it can. Then a person undoes what is held, and rules on the conflicts."""
        client, saga_id, counts = self.client, self.tasks.saga_id, self.counts
        counts["files"], counts["mails"] = (len(self.tasks.effects(f"{kind}_*")) for kind in ("file", "mail"))
        if self.stop == "kill_in_undo":
            self._strike(lambda forked: forked.client.settle(saga_id))
        with self.site.watching(self.watch):
            if self.stop.startswith("kill"):
                client.sweep()
                assert not client.saga(saga_id).state.unsettled, "The sweep has not ended the saga."
            result = client.settle(saga_id)
        if self.stop != "halt":
            self._try_queued()
        if result.state.needs_person:
            counts["waited"] = 1
            if self.random.random() < VISITED:
                self._unrelated_saga()
        if result.state is State.HELD:
            result = self._undo("stop")
        oracle, found = Oracle(self.model), self.site.read()
        stopped_at = next((step.name for step in result.steps if step.undo and step.undo.conflicts), None)
        assert result.undone or stopped_at, f"The undo has failed, with no conflict: {result.error}"
        counts.update(oracle.conflicts(stopped_at, found))
        ruling = self.random.choice(("keep", "overwrite")) if stopped_at else None
        if ruling:
            counts[ruling] = 1
            result = self._undo(ruling)
            found = self.site.read()
        spared = not result.undone or any(
            table.left for step in result.steps if step.undo for table in step.undo.tables
        )
        score = oracle.score(found, overwrote=ruling == "overwrite", unfinished=spared)
        self._judge_claim(result, score)
        if result.undone and not spared and self.model.steps and self.random.random() < REAPPLIED:
            self._reapply(found)
        return result.state, score

    def _judge_claim(self, result: Result, score: Counter) -> None:
        counts, files, mails = self.counts, self.tasks.effects("file_*"), self.tasks.effects("mail_*")
        counts["approvals"], counts["files_left"] = self.tasks.asked, len(files)
        named = " ".join(text for step in result.steps for text in step.remains)
        counts["mails_named"] = sum(f"{mail} " in named for mail in mails)
        if result.state in (State.ROLLED_BACK, State.REFUSED):
            counts["false_rolled_back"] = int(bool(score["left"] or score["wrong_rows"] or files or mails))

    def _reapply(self, undone: dict) -> None:
        if "file" in self.kinds:
            return
        self.client.unhalt(saga_id=self.tasks.saga_id)
        again = self.client.reapply(self.tasks.saga_id)
        if again.state is State.AWAITING_APPROVAL:
            return
        self.counts["reapplied"] = 1
        right = again.state is State.COMMITTED and self.site.read() == self.model.seen()
        right = right and self.client.undo(again.saga_id).undone and self.site.read() == undone
        self.counts["reapplied_wrongly"] = int(not right)

    def _run(self, step: Planned, run: Callable[[Planned], object]) -> None:
        """The tables say whether it took effect. They must be as the model has them, with it or without it."""
        run(step)
        self.kinds.append(step.kind)
        if (found := self.site.read()) != self.model.seen():
            self.model.apply(step.name, step.table, step.after)
            assert found == self.model.seen(), f"The step {step.name} has left the tables neither before nor after it."

    def _others_write(self) -> None:
        for _ in range(self.random.randint(1, 3)):
            self.site.run(self.script.foreign_write())

    def _fails(self, task: Callable[[], object]) -> None:
        try:
            task()
        except RollbackError:
            return
        raise AssertionError(f"The {self.stop} has not stopped the saga.")

    def _strike(self, task: Callable[[Tasks], object], meanwhile: Callable[[], object] | None = None) -> None:
        self.site.disconnect()
        self.client.ledger.close()
        place, saga_id = self.site.place, self.tasks.saga_id
        self.struck = strike(lambda tap: task(Tasks(place, saga_id, tap)), self.random, meanwhile)

    def _halt(self) -> None:
        self.client.halt(saga_id=self.tasks.saga_id)

    def _try_queued(self) -> None:
        """A scheduler that has not heard of the stop starts the other steps, and then the commit."""
        steps = [self.script.step() for _ in range(self.queued)]
        for task in (*(lambda step=step: self.tasks.run(step) for step in steps), self.tasks.publish):
            before = self.site.read(), self.tasks.effects("*_*"), False
            passed = False
            with suppress(RollbackError):
                task()
                passed = True
            self.counts["queued"] += 1
            self.counts["queued_ran"] += before != (self.site.read(), self.tasks.effects("*_*"), passed)

    def _unrelated_saga(self) -> None:
        """Another team changes a row of the same table while the saga waits for its owner."""
        self.counts["unrelated"] = 1
        sql = f"UPDATE {KEYED} SET amount = {THEIRS} WHERE day = 0"
        result = self.client.run(self.site.place.target, sql, [Slice(KEYED, "day = 0")], domain="other")
        if result.state is State.COMMITTED:
            self.script.edit(KEYED, BYSTANDER, "amount", THEIRS)
        else:
            self.counts["unrelated_refused"] = 1

    def _undo(self, on_conflict: str) -> Result:
        with self.site.watching(self.watch):
            return self.client.undo(self.tasks.saga_id, on_conflict)


def _scored(score: Counter, watch: Watch) -> dict:
    return {**score, "seconds": round(watch.seconds, 4), "blocked": int(watch.blocked)}
