"""The object behind the `drill` fixture."""

from __future__ import annotations

import copy
import json
import os
import shutil
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, date, datetime
from itertools import count
from pathlib import Path
from typing import Any

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.extras import missing_extra
from airflow_rollback_provider.testing.drills.home import Died, Home, Overdue
from airflow_rollback_provider.testing.drills.orders import Account, Choice, Moment, Order, Outline
from airflow_rollback_provider.testing.drills.pictures import Picture, differences, files_in
from airflow_rollback_provider.testing.drills.scratch import Scratch, Seed
from airflow_rollback_provider.testing.drills.verdict import DrillFailed, DrillWarning, StepDrill, faults

__tracebackhide__ = True  # pytest would print the arguments of these frames, and a server's URL has a password

Names = str | Iterable[str]


class Drill:
    """`home` is the throwaway `AIRFLOW_HOME`. `folder` is where tasks run, and its files are compared like tables."""

    def __init__(self, home: Home, path: Path) -> None:
        self.home, self.folder = home.path, path / "files"
        self.folder.mkdir()
        self._airflow, self._path = home, path
        self._variables: dict[str, str] = {}
        self._databases: list[Scratch] = []
        self._watched: list[Callable[[], Mapping[str, object]]] = [lambda: files_in(self.folder)]
        self._runs = count(1)

    def database(self, conn_id: Names, *seed: Seed, postgres: str | None = None) -> Scratch:
        """Point a connection, or several, at a new scratch database.

        :param seed: SQL, paths of `.sql` files, or functions that are given a connection.
        :param postgres: the URL of a server on which to create it. By default it is a DuckDB file.
        """
        names = _names(conn_id)
        if not names or not all(names):
            raise RollbackError(Code.BAD_ARGUMENT, "The scratch database has no conn_id.", "Give the DAG's own.")
        for name in names:
            if _variable_of(name) in self._variables:
                raise RollbackError(
                    Code.BAD_ARGUMENT, f"{name!r} has a stand-in already.", "Add to that one with its seed() method."
                )
        if postgres is None:
            from airflow_rollback_provider.testing.drills.scratch_duckdb import ScratchDuckDB

            scratch: Scratch = ScratchDuckDB(names[0], self._path / "databases" / str(len(self._databases)))
        else:
            scratch = _on_postgres(names[0], postgres)
        self._databases.append(scratch)
        self._variables |= {_variable_of(name): scratch.connection for name in names}
        scratch.seed(*seed)
        return scratch

    def connection(self, conn_id: str, value: str | Mapping[str, Any]) -> None:
        """Give a stand-in of your own, as a URI or as a connection's fields. Only `watch` sees what it holds."""
        self._variables[_variable_of(conn_id)] = value if isinstance(value, str) else json.dumps(dict(value))

    def variable(self, key: str, value: object) -> None:
        """Set an Airflow variable. Anything but text is stored as JSON."""
        self._variables[f"AIRFLOW_VAR_{key.upper()}"] = value if isinstance(value, str) else json.dumps(value)

    def watch(self, what: str | os.PathLike[str] | Callable[[], object]) -> None:
        """Also compare a file, all that is under a folder, or what a function returns."""
        if callable(what):
            name = f"what {getattr(what, '__name__', type(what).__name__)} returns (watch {len(self._watched)})"
            self._watched.append(lambda: {name: copy.deepcopy(what())})
        else:
            path = Path(what).absolute()
            self._watched.append(lambda: files_in(path))

    def __call__(
        self,
        dag: Any,
        dag_id: str | None = None,
        *,
        params: Mapping[str, Any] | None = None,
        logical_date: str | date | None = None,
        steps: Names | None = None,
        run: Names = (),
        skip: Names = (),
        ignore: Names = (),
        timeout: float = 300,
    ) -> list[StepDrill]:
        """Run the DAG once for each step, fail it after that step, and assert that all is back as it was.

        :param dag: a DAG, or the path of its file or of a DAGs folder. The file is parsed again for each run.
        :param logical_date: by default now.
        :param steps: the steps or groups after which to fail; by default every step that runs.
        :param run: irreversible tasks, and tasks outside a saga, that are to run and not just be marked successful.
        :param skip: tasks of a saga that are only to be marked successful.
        :param ignore: patterns for `schema.table` or `schema.table.column`, which are not compared.
        :param timeout: seconds for each run.
        """
        chosen = None if steps is None else _names(steps)
        choice = Choice(*_place_of(dag, dag_id), chosen, _names(run), _names(skip))
        moment, conf = _moment_of(logical_date), _conf_of(params)
        outline: Outline = self._ask(choice, self._path, timeout)
        # A file in a folder is parsed alone from now on, but still imports from that folder.
        choice = replace(choice, path=outline.path, dag_id=outline.dag_id, root=outline.root)
        self._save()
        drilled = []
        for step in outline.steps:
            drilled.append(self._drill(Order(choice, step, moment, conf), _names(ignore), timeout))
            self._restore()
        unseen = "changed nothing that the drill compares. Seed rows that it changes, or drill.watch() what it writes."
        if not any(each.changed for each in drilled):
            raise DrillFailed(f"The drill of {outline.dag_id} proves nothing: {', '.join(outline.steps)} {unseen}")
        for each in drilled:
            if not each.changed:
                warnings.warn(DrillWarning(f"In {outline.dag_id}, {each.step} {unseen}"), stacklevel=2)
        return drilled

    def close(self) -> None:
        with ExitStack() as stack:
            for database in self._databases:
                stack.callback(database.close)

    def _drill(self, order: Order, ignore: Sequence[str], timeout: float) -> StepDrill:
        place = self._path / f"run-{next(self._runs)}"
        place.mkdir()
        pictures: dict[Moment, Picture] = {}
        changes: list[str] = []

        def look(moment: Moment) -> None:
            pictures[moment] = picture = self._picture(ignore)
            if moment is Moment.STEP_IS_DONE:
                changes.extend(differences(pictures[Moment.STEP_BEGINS], picture))

        account: Account = self._ask(order, place, timeout, look)
        log, ledger = place / "airflow.log", place / "ledger.db"
        if found := faults(order.step, account, pictures):
            raise DrillFailed(f"In {order.choice.dag_id}, " + "\n".join([*found, f"Log: {log}", f"Ledger: {ledger}"]))
        return StepDrill(order.step, bool(changes), str(account.state), account.held, account.remains, ledger, log)

    def _ask(
        self, request: Choice | Order, place: Path, timeout: float, look: Callable[[Moment], None] | None = None
    ) -> Any:
        log, what = place / "airflow.log", "Parsing the DAG" if isinstance(request, Choice) else "The run"
        what += f" that fails after {request.step}" if isinstance(request, Order) else ""
        variables = self._variables | {"AIRFLOW__ROLLBACK__LEDGER_URL": str(place / "ledger.db")}
        try:
            return self._airflow.ask(request, self._airflow.setting(variables, self.folder, log), timeout, look)
        except Overdue:
            raise DrillFailed(
                f"{what} was stopped after {timeout:g} seconds. If a sensor waits for what is not there, name it in "
                f"skip=; or raise timeout=.\nLog: {log}"
            ) from None
        except Died:
            raise DrillFailed(f"{what} ended the process of the drill's Airflow.\nLog: {log}") from None
        finally:
            self._airflow.release(self._path / "databases")

    def _picture(self, ignore: Sequence[str]) -> Picture:
        whole = Picture()
        for picture in (database.picture(ignore) for database in self._databases):
            whole.tables |= picture.tables
            whole.others |= picture.others
        for read in self._watched:
            whole.others.update(read())
        return whole

    def _save(self) -> None:
        for database in self._databases:
            database.save()
        _mirror(self.folder, self._path / "seed")

    def _restore(self) -> None:
        """Each run starts from the seed, whatever the tasks before the saga have written."""
        for database in self._databases:
            database.restore()
        _mirror(self._path / "seed", self.folder)


def _on_postgres(label: str, server: str) -> Scratch:
    try:
        from airflow_rollback_provider.testing.drills.scratch_postgres import ScratchPostgres
    except ImportError:
        raise missing_extra("A scratch database on Postgres needs psycopg.", "postgres") from None
    if not isinstance(server, str) or not server.strip():  # libpq would take that for the user's default server
        raise RollbackError(Code.BAD_ARGUMENT, "postgres= names no server.", "Give the URL of a test server.")
    return ScratchPostgres(label, server)


def _mirror(source: Path, target: Path) -> None:
    """`target` itself stays, as it may be some process's working directory."""
    for entry in target.iterdir() if target.exists() else ():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
    shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)


def _variable_of(conn_id: str) -> str:
    return f"AIRFLOW_CONN_{conn_id.upper()}"


def _names(given: Names) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    for name in names:
        if not isinstance(name, str):
            raise RollbackError(Code.BAD_ARGUMENT, f"{name!r} is not a name.", "Give ids as text, or a list of them.")
    return names


def _place_of(dag: Any, dag_id: str | None) -> tuple[str, str | None]:
    if hasattr(dag, "dag_id") and hasattr(dag, "fileloc"):
        dag, dag_id = dag.fileloc, dag.dag_id
    elif not isinstance(dag, str | os.PathLike):
        raise RollbackError(
            Code.BAD_ARGUMENT,
            f"drill was given a {type(dag).__name__}.",
            "Give a DAG, or the path of its file. For a @dag function, give what calling it returns.",
        )
    if not (path := Path(dag).absolute()).exists():
        raise RollbackError(
            Code.BAD_FILE, f"There is no DAG file or folder {path}.", 'To go by id, call drill("dags", dag_id="...").'
        )
    return str(path), dag_id


def _moment_of(given: str | date | None) -> datetime:
    try:
        moment = datetime.now(UTC) if given is None else datetime.fromisoformat(str(given))
    except ValueError:
        raise RollbackError(
            Code.BAD_ARGUMENT, f"logical_date cannot be {given!r}.", "Give a date or a time, such as 2024-03-02."
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _conf_of(params: Mapping[str, Any] | None) -> dict[str, Any]:
    """As a trigger form would send them."""

    def text(value: date | os.PathLike[str]) -> str:
        return value.isoformat() if isinstance(value, date) else os.fspath(value)

    try:
        return dict(json.loads(json.dumps(dict(params or {}), default=text)))
    except (TypeError, ValueError):
        raise RollbackError(
            Code.BAD_ARGUMENT, "params is not a dict of JSON data.", "Give text, numbers, lists, dicts, paths or dates."
        ) from None
