"""Parses the user's DAG and runs it, in the drill's own Airflow."""

from __future__ import annotations

import logging
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from airflow_rollback_provider.client import RollbackClient
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.saga import Saga, State
from airflow_rollback_provider.effects import python
from airflow_rollback_provider.hooks.dag_files import dag_bag
from airflow_rollback_provider.operators.membership import saga_of
from airflow_rollback_provider.testing.approvals import answering
from airflow_rollback_provider.testing.drills.cast import Cast
from airflow_rollback_provider.testing.drills.orders import Account, Choice, Moment, Order, Outline
from airflow_rollback_provider.testing.drills.rigging import rigged

_BUNDLE = "dags-folder"


def outline(choice: Choice) -> Outline:
    _, dag = _parse(choice)
    return Outline(dag.fileloc, _root(choice), dag.dag_id, tuple(Cast(dag, choice).steps))


def run(order: Order, pause: Callable[[Moment], None]) -> Account:
    bag, dag = _parse(order.choice)
    account = Account()
    cast = Cast(dag, order.choice)
    with rigged(cast, order.step, account, pause) as idle, answering("approve"), _noting_tracebacks(account):
        _register(bag, dag)
        record = dag.test(
            logical_date=order.logical_date,
            run_conf=order.params,
            mark_success_pattern="|".join(map(re.escape, idle)) or None,
        )
        account.task_states = tuple({str(ti.state) for ti in record.get_task_instances() if ti.task_id == order.step})
        client = RollbackClient(tool="drill")
        group = saga_of(dag.get_task(order.step)).group_id
        sagas = list(client.sagas())
        if saga := next((saga for saga in sagas if saga.spec.name == group), None):
            _conclude(client, saga, account)
        pause(Moment.SAGA_HAS_ENDED)
        # The next run starts from the seed again, and only an undo can take back what is not a table.
        for earlier in sagas:
            if earlier.state is State.COMMITTED and account.reached:
                with suppress(RollbackError):
                    client.undo(earlier.id, reason="the drill is over")
    return account


def _conclude(client: RollbackClient, saga: Saga, account: Account) -> None:
    if saga.state is State.HELD and account.reached:
        account.held = True
        try:
            error = client.undo(saga.id, reason="a drill").error
        except RollbackError as refusal:
            error = refusal.problem
        account.problems += [str(error)] * bool(error)
        saga = client.saga(saga.id)
    account.state, account.remains = saga.state.value, tuple(saga.remains)
    for step in saga.live:
        if undo := step.last_undo:
            why = undo.problem or f"{undo.conflicts:,} rows are in conflict."
            account.problems.append(f"The undo of {step.name} did not finish: {why}")


def _root(choice: Choice) -> str:
    path = Path(choice.path)
    return choice.root or str(path if path.is_dir() else path.parent)


def _parse(choice: Choice) -> tuple[Any, Any]:
    path = Path(choice.path)
    sys.path.append(_root(choice))  # as Airflow does with its DAGs folder
    with _same_settings():
        bag = dag_bag(path, safe_mode=path.is_dir())
    wanted = [dag for dag in bag.dags.values() if choice.dag_id in {None, dag.dag_id}]
    if len(wanted) == 1:
        return bag, wanted[0]
    if wanted:
        raise RollbackError(
            Code.BAD_ARGUMENT, f"{path} has several DAGs: {', '.join(sorted(bag.dags))}.", "Choose one with dag_id=."
        )
    if bag.import_errors:
        errors = "\n".join(f"{file}: {error.strip()}" for file, error in bag.import_errors.items())
        raise RollbackError(
            Code.BAD_DAG,
            f"The DAG cannot be imported in the drill's Airflow.\n{errors}\n",
            "Mend the file. If it reads a variable or a connection, give it one with drill.variable() or "
            "drill.connection().",
        )
    named, others = f" {choice.dag_id}" * bool(choice.dag_id), f", only {', '.join(sorted(bag.dags))}" * bool(bag.dags)
    raise RollbackError(
        Code.BAD_ARGUMENT,
        f"Parsing {path} gives no DAG{named}{others}.",
        "Give the file that Airflow parses for it. A DAG that is built inside a test cannot be drilled.",
    )


@contextmanager
def _same_settings() -> Iterator[None]:
    """A DAG file that loads a `.env` file would bring the user's connections and ledger back in."""

    def settings() -> dict[str, str]:
        return {name: value for name, value in os.environ.items() if name.startswith("AIRFLOW_")}

    before = settings()
    try:
        yield
    finally:
        for name in settings():
            del os.environ[name]
        os.environ.update(before)


def _register(bag: Any, dag: Any) -> None:
    """`dag.test()` would look for it only in the home's DAGs folder, which is empty so that no other DAG is parsed."""
    from airflow.dag_processing.bundles.manager import DagBundlesManager
    from airflow.utils.session import create_session

    bag.dags = {dag.dag_id: dag}
    with create_session() as session:
        DagBundlesManager().sync_bundles_to_db(session=session)  # type: ignore[no-untyped-call]
    sys.modules[type(bag).__module__].sync_bag_to_db(bag, _BUNDLE, None)


@contextmanager
def _noting_tracebacks(account: Account) -> Iterator[None]:
    """The ledger keeps only the kind of error that an `undo` or a `confirm` raised. Its text goes to the log."""

    def note(record: logging.LogRecord) -> bool:
        if record.exc_info and (error := record.exc_info[1]):
            text = f"{record.getMessage()} {type(error).__name__}: {error}"
            account.problems += [text] * (text not in account.problems)
        return True

    python.log.addFilter(note)
    try:
        yield
    finally:
        python.log.removeFilter(note)
