"""Has Jinja read SQL and JSON files as the rest of the provider does. On its own it takes only plain UTF-8."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import jinja2
from jinja2.loaders import split_template_path

_ENDINGS = (".sql", ".json")


class _Loader(jinja2.FileSystemLoader):
    def get_source(self, environment: jinja2.Environment, template: str) -> tuple[str, str, Callable[[], bool]]:
        from airflow_rollback_provider.sql.files import read_text

        if template.lower().endswith(_ENDINGS):
            for folder in self.searchpath:
                if (path := Path(folder, *split_template_path(template))).is_file():
                    text = read_text(path)
                    # Airflow would take a text whose last comment names a file for the name of another.
                    return text + "\n" * text.endswith(_ENDINGS), str(path), lambda: False
        return super().get_source(environment, template)


def reading_any_encoding(environment: jinja2.Environment) -> jinja2.Environment:
    """A loader or an encoding that the DAG's author chose is kept."""
    loader = environment.loader
    if type(loader) is not jinja2.FileSystemLoader or loader.encoding != "utf-8":
        return environment
    return environment.overlay(loader=_Loader(loader.searchpath, followlinks=loader.followlinks))
