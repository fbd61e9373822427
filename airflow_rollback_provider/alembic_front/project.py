"""A user's Alembic project, run without its `env.py`, which would open a connection of its own."""

from __future__ import annotations

import ast
import hashlib
import inspect
import os
import sys
import threading
import traceback
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.sql.files import read_text

if TYPE_CHECKING:
    from alembic.config import Config
    from alembic.runtime.environment import EnvironmentContext
    from alembic.script import ScriptDirectory

# Alembic keeps the running migration in module globals.
_ALEMBIC = threading.Lock()
_VERSION_OPTIONS = ("version_table", "version_table_schema")


@dataclass(frozen=True)
class Project:
    """`options` are for Alembic's `context.configure`."""

    config: Path
    revision: str
    section: str = "alembic"
    options: Mapping[str, Any] = field(default_factory=dict)
    x: Mapping[str, str] = field(default_factory=dict)

    @contextmanager
    def opened(self, **environment: Any) -> Iterator[EnvironmentContext]:
        """Ready to be configured. Relative paths start at the folder of `config`, whatever the working directory."""
        from alembic.runtime.environment import EnvironmentContext

        with _ALEMBIC:
            search_path = list(sys.path)
            try:
                config, script = self._read()
                options = self._version_options(Path(script.dir, "env.py")) | dict(self.options) | environment

                def steps(heads: Any, context: Any) -> Any:
                    return script._upgrade_revs(self.revision, heads)

                with EnvironmentContext(config, script, fn=steps, destination_rev=self.revision, **options) as opened:
                    yield opened
            finally:
                sys.path[:] = search_path

    def digest(self) -> str:
        """Of its revisions' files."""
        try:
            with self.opened() as environment:
                files = [Path(revision.path).read_bytes() for revision in environment.script.walk_revisions()]
        except Exception as error:
            raise self.failure(error) from None
        return hashlib.sha256(repr([sorted(files), sorted(self.x.items())]).encode()).hexdigest()

    def configure(self, environment: EnvironmentContext, **how: Any) -> None:
        environment.configure(**{**self.options, **how})

    def failure(self, error: Exception, fix: str = "Mend the revision, and run it again.") -> RollbackError:
        """The text of a revision's own error may quote a row, so only its kind and place are given."""
        from alembic.util import CommandError

        if isinstance(error, RollbackError):
            return error
        place = place_of(error)
        if isinstance(error, CommandError) and not place:
            # What follows "identified by" would be masked as a password.
            said = str(error).replace("revision identified by", "revision").rstrip(".")
            return RollbackError(Code.BAD_ARGUMENT, f"Alembic says: {said}.", "Check the revision and the project.")
        if isinstance(error, ImportError | SyntaxError):
            what = error.name if isinstance(error, ImportError) else f"{error.filename}, line {error.lineno}"
            return RollbackError(
                Code.BAD_FILE,
                f"An Alembic revision cannot be loaded: {type(error).__name__} ({what}){place}.",
                f"Mend it, or put its imports on prepend_sys_path in {self.config.name}.",
            )
        return RollbackError(
            Code.STATEMENT_FAILED,
            f"Alembic raised {type(error).__name__}{place}. Its text is withheld, since it may quote a row.",
            fix,
        )

    def _read(self) -> tuple[Config, ScriptDirectory]:
        import configparser

        from alembic.config import Config
        from alembic.script import ScriptDirectory

        read_text(self.config)
        folder, toml = self.config.parent, self.config.with_name("pyproject.toml")
        reads_toml = toml.is_file() and "toml_file" in inspect.signature(Config).parameters
        more: dict[str, Any] = {"toml_file": toml} if reads_toml else {}
        arguments = Namespace(x=[f"{name}={value}" for name, value in self.x.items()])
        config = Config(self.config, ini_section=self.section, cmd_opts=arguments, **more)
        known = len(sys.path)
        try:
            location = getattr(config, "get_alembic_option", config.get_main_option)("script_location")
            if location and ":" not in location:
                config.set_main_option("script_location", str(folder / location).replace("%", "%%"))
            script = ScriptDirectory.from_config(config)
        except configparser.Error as error:
            # Its text quotes the line, which may hold a password.
            raise RollbackError(
                Code.BAD_FILE, f"{self.config} cannot be read: {type(error).__name__}.", "Mend the file."
            ) from None
        added = len(sys.path) - known
        sys.path[:added] = _from(folder, sys.path[:added])
        if script.version_locations:
            script.version_locations = _from(folder, script.version_locations)
        return config, script

    def _version_options(self, env: Path) -> dict[str, Any]:
        """The version table that `env.py` names. With another, every revision would seem to be still due."""
        nodes = list(ast.walk(ast.parse(read_text(env), env))) if env.is_file() else []
        found = {}
        for name in (name for name in _VERSION_OPTIONS if name not in self.options):
            values = [node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == name]
            literals = {value.value if isinstance(value, ast.Constant) else ... for value in values}
            as_key = any(isinstance(node, ast.Constant) and node.value == name for node in nodes)
            if as_key or ... in literals or len(literals) > 1:
                raise RollbackError(
                    Code.BAD_ARGUMENT, f"{env} computes {name}, and is not run here.", f"Give its value as {name}=."
                )
            if literals:
                found[name] = literals.pop()
        return found


def place_of(error: BaseException) -> str:
    """The line of a revision at which the error arose, as the end of a sentence."""
    frames = [
        f" in {Path(frame.f_code.co_filename).name}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if "down_revision" in frame.f_globals
    ]
    return frames[-1] if frames else ""


def _from(folder: Path, paths: Sequence[str | os.PathLike[str]]) -> list[str]:
    return [str(path if ":" in str(path) else folder / path) for path in paths]
