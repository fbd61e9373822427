"""A commit to a git repository as a step."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.sdk import BaseOperator

from airflow_rollback_provider.core.checks import Check
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.plans import Effect
from airflow_rollback_provider.effects.git.access import AS_GIT, refuse_password
from airflow_rollback_provider.effects.git.change import Change, author_of, read
from airflow_rollback_provider.effects.git.landing import Destination, Landing
from airflow_rollback_provider.effects.git.record import Record
from airflow_rollback_provider.hooks.connections import AirflowConnections
from airflow_rollback_provider.operators.adoption import adopt
from airflow_rollback_provider.operators.failures import as_task
from airflow_rollback_provider.operators.membership import saga_of
from airflow_rollback_provider.operators.outside import OutsidePerformance, OutsideRole
from airflow_rollback_provider.operators.rendering import Renderer
from airflow_rollback_provider.operators.step_run import StepRun

if TYPE_CHECKING:
    from airflow.sdk import Context

_Place = str | os.PathLike[str]
_CONTENTS = ("files", "patch", "copy_from")


class _GitPerformance(OutsidePerformance):
    def before(self, own: Callable[[], None]) -> None:
        try:
            super().before(own)
        except BaseException:
            self.task.close()
            raise

    def execute(self, own: Callable[[], Any]) -> Any:
        self.task.land = self._land
        try:
            return super().execute(own)
        finally:
            self.task.close()

    def _land(self) -> dict[str, Any]:
        turn, log = self._turn, self.task.log
        assert turn is not None
        opening = self._step.client.saga(turn.saga_id).steps[turn.name].opening
        assert opening is not None and opening.effect is not None
        record, landing = Record.of(opening.effect), self.task.landing()
        try:
            landed = landing.land(record, lambda text: log.info("%s.", text))
        finally:
            turn.jobs = tuple(landing.pushed)
        if landed.commit:
            log.info("Commit %s is on %s, after %s.", landed.commit, record.where, landed.previous)
        else:
            log.warning("%s is as the change would make it, so nothing is committed.", record.where)
        return dict(landed._asdict())

    def _kept(self) -> Any:
        return self._result


@dataclass(frozen=True)
class _GitRole(OutsideRole):
    performance = _GitPerformance

    def undo_text(self) -> str:
        return "A new commit reverts it."

    def contents(self, task: Any) -> str:
        return str(task.change().digest)

    def work(self, step: StepRun, renderer: Renderer) -> Callable[[str], Effect]:
        return lambda key: step.task.landing().plan(key).effect


class GitChangeOperator(BaseOperator):
    """Lands a change as one commit. The undo reverts it in a new commit, and never forces a push.

    Its XCom holds `commit`, `previous` and `branch`.

    :param repo: a URL, a bare repository, or a working clone, whose upstream is pushed to if it has one.
    :param conn_id: the credentials, and the repository if `repo` is not given.
    :param branch: by default the repository's own, or that of the working clone in `repo`.
    :param files: by path in the repository, the new content, or `None` to delete the file.
    :param copy_from: a folder whose files are copied to the top, or files and folders by their path in the repository.
    :param patch: a diff, or a `.patch` or `.diff` file.
    :param merge: a branch, tag or commit of the repository.
    :param author: such as `Dana <dana@example.com>`.
    :param checkout: a working clone that is fast-forwarded to the commit, and to its undo.
    :param render_files: whether text in `files` and `patch` is a template. Bytes and `literal(...)` never are.
    :param timeout: seconds for each git command.
    """

    is_saga_step: ClassVar[bool] = True
    template_fields: Sequence[str] = ("repo", "conn_id", "branch", "merge", "message", "author", "checkout", *_CONTENTS)
    ui_color = "#d7ecff"
    plans_from_files = True
    land: Callable[[], dict[str, Any]]
    _landing: Landing | None = None

    def __init__(
        self,
        *,
        repo: _Place | None = None,
        conn_id: str | None = None,
        branch: str | None = None,
        files: Mapping[str, Any] | None = None,
        copy_from: _Place | Mapping[str, _Place] | None = None,
        patch: _Place | bytes | None = None,
        merge: str | None = None,
        message: str | None = None,
        author: str | None = None,
        checkout: _Place | None = None,
        render_files: bool = True,
        timeout: float = 300,
        checks: Sequence[Check] | Check = (),
        pre_checks: Sequence[Check] | Check = (),
        **kwargs: Any,
    ) -> None:
        if isinstance(repo, str) and "{" not in repo:
            refuse_password(repo)
        super().__init__(**kwargs)
        if repo is None and conn_id is None:
            raise RollbackError(Code.BAD_ARGUMENT, f"{self.task_id} names no repository.", "Give repo or conn_id.")
        if all(each is None for each in (files, copy_from, patch, merge)):
            raise RollbackError(
                Code.BAD_ARGUMENT, f"{self.task_id} has nothing to commit.", "Give files, copy_from, patch or merge."
            )
        if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not 0 < timeout < 1e6:
            raise RollbackError(Code.BAD_ARGUMENT, f"The timeout of {self.task_id} is {timeout!r}.", "Give seconds.")
        self.repo = repo
        self.conn_id = conn_id
        self.branch = branch
        self.files = files
        self.copy_from = copy_from
        self.patch = patch
        self.merge = merge
        self.message = message
        self.author = author
        self.checkout = checkout
        self.render_files = render_files
        self.timeout = timeout
        if self.get_dag() is not None:
            saga_of(self)
        adopt(self, _GitRole(checks=checks, pre_checks=pre_checks))

    def execute(self, context: Context) -> dict[str, Any]:
        return as_task(self.land)

    def landing(self) -> Landing:
        if self._landing is None:
            credentials = AirflowConnections().resolve(self.conn_id, AS_GIT).connect() if self.conn_id else None
            where = Destination(self.repo, self.branch, self.checkout, self.conn_id, self.timeout, self.dag.folder)
            self._landing = Landing(where, self.change(), credentials)
        return self._landing

    def close(self) -> None:
        landing, self._landing = self._landing, None
        if landing:
            landing.close()

    def change(self) -> Change:
        if not isinstance(self.files, Mapping | None):
            raise RollbackError(
                Code.BAD_ARGUMENT, f"The files of {self.task_id} are not a dict.", "Give {path: content or None}."
            )
        copies = {".": self.copy_from} if isinstance(self.copy_from, str | os.PathLike) else self.copy_from or {}
        if not (isinstance(copies, Mapping) and all(map(_is_place, copies.values()))):
            raise RollbackError(
                Code.BAD_ARGUMENT,
                f"The copy_from of {self.task_id} is not a path, or a dict of them.",
                "Give a folder, or {path in the repository: file or folder}.",
            )
        default = f"Merge {self.merge}" if self.merge else f"Apply {self.task_id} of {self.dag_id}"
        return Change(
            default if self.message is None else str(self.message),
            self.files or {},
            {str(path): self._find(source) for path, source in copies.items()},
            self._patch(),
            self.merge,
            author_of(self.author),
        )

    def _patch(self) -> bytes | None:
        patch = self.patch
        if isinstance(patch, str) and not _names_a_patch(patch):
            return patch.encode(errors="surrogateescape")
        if isinstance(patch, str | os.PathLike):
            return read(self._find(patch))
        if not isinstance(patch, bytes | None):
            raise RollbackError(
                Code.BAD_ARGUMENT, f"The patch of {self.task_id} is not text.", "Give a diff or a file."
            )
        return patch

    def _find(self, name: _Place) -> Path:
        places = [Path(folder, name) for folder in (self.dag.folder, *(self.dag.template_searchpath or ()))]
        if found := next(filter(os.path.exists, places), None):
            return found
        raise RollbackError(
            Code.BAD_FILE,
            f"There is no file or folder {places[0]}.",
            "Give its path from the DAG's folder, or add its folder to the DAG's template_searchpath.",
        )

    def _do_render_template_fields(
        self, parent: Any, template_fields: Iterable[str], context: Context, jinja_env: Any, seen_oids: set[int]
    ) -> None:
        """Airflow would change a file's line ends, or make a number of its text, and leaves a dict's keys alone."""
        own = _CONTENTS if parent is self else ()
        others = [name for name in template_fields if name not in own]
        super()._do_render_template_fields(parent, others, context, jinja_env, seen_oids)

        def rendered(value: Any, is_template: bool) -> Any:
            if id(value) in seen_oids:
                return value
            if isinstance(value, Mapping):
                return {rendered(path, True): rendered(each, is_template) for path, each in value.items()}
            if not isinstance(value, str):
                return self.render_template(value, context, jinja_env, seen_oids)
            return self._render_text(value, context) if is_template else value

        for name in own:
            value = getattr(self, name)
            is_path = name == "copy_from" or (isinstance(value, str) and _names_a_patch(value))
            setattr(self, name, rendered(value, self.render_files or is_path))

    def _render_text(self, text: str, context: Context) -> str:
        plain = self.dag.get_template_env(force_sandboxed=True)
        starts = (plain.variable_start_string, plain.block_start_string, plain.comment_start_string)
        if not any(start in text for start in starts):
            return text
        environment = plain.overlay(newline_sequence="\r\n" if "\r\n" in text else "\n", keep_trailing_newline=True)
        try:
            return environment.from_string(text).render(context)
        except Exception as error:
            raise RollbackError(
                Code.BAD_ARGUMENT,
                f"A template in the files of {self.task_id} failed ({type(error).__name__}: {error}).",
                "If that Jinja is dbt's, pass render_files=False, or wrap the text in airflow.sdk.literal().",
            ) from None


def _is_place(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and bool(os.fspath(value))


def _names_a_patch(text: str) -> bool:
    return "\n" not in text and text.endswith((".patch", ".diff"))
