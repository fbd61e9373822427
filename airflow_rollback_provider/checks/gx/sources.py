"""Finds a suite wherever it is kept, and lists its expectations as they were declared."""

from __future__ import annotations

import json
import logging
import os
import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.slips import slip_at
from airflow_rollback_provider.sql import mask
from airflow_rollback_provider.sql.files import read_text

_PROJECT_FILE = "great_expectations.yml"
_TOP_KEYS = ("expectations", "suite_parameters", "evaluation_parameters", "type", "expectation_type")
_FORMS = "Give a JSON file's path, a suite or expectations as dicts or GX objects, or a callable that returns them."


class Suite(NamedTuple):
    label: str
    entries: list[Any]
    parameters: Mapping[str, Any]


def read_suite(source: Any, project: str | None, search_path: Sequence[str]) -> Suite:
    if callable(source):
        source = _call(source)
    label = "The suite"
    if project is not None or isinstance(source, str | os.PathLike):
        path = _file(source, search_path) if project is None else _project_file(source, project, search_path)
        label = f"The suite {path}"
        source = _read_json(path, label)
    suite = _unpack(source, label)
    if not suite.entries:
        raise _bad(f"{label} has no expectations, so it could never fail.", "Add one, or remove the check.")
    return suite


def spelt_as(known: Iterable[str], given: Mapping[Any, Any]) -> dict[Any, Any]:
    """With each key in the letter case of a known one. One that would then be there twice stays as it is."""
    spellings = {key.lower(): key for key in known}
    spelt: dict[Any, Any] = {}
    for key, value in given.items():
        usual = spellings.get(str(key).lower(), key)
        spelt[key if usual in given or usual in spelt else usual] = value
    return spelt


def _call(function: Any) -> Any:
    # A GX suite drops an expectation of an unknown type as it is built, and says so only in its log.
    log = logging.getLogger("great_expectations.core.expectation_suite")
    thread = threading.get_ident()

    def refuse_dropped(record: logging.LogRecord) -> bool:
        if record.thread == thread and record.exc_info and record.exc_info[1]:
            raise record.exc_info[1]
        return True

    log.addFilter(refuse_dropped)
    try:
        return function()
    except Exception as error:
        name = getattr(function, "__name__", "the callable")
        raise _bad(
            f"The suite could not be built: {name} raised {type(error).__name__}: {mask(str(error))}",
            "Mend it. It is called with no arguments.",
        ) from None
    finally:
        log.removeFilter(refuse_dropped)


def _unpack(source: Any, label: str) -> Suite:
    if isinstance(source, Mapping):
        source = spelt_as(_TOP_KEYS, source)
    if isinstance(source, Mapping) and "expectations" in source:
        entries = source["expectations"] or []
        parameters = source.get("suite_parameters") or source.get("evaluation_parameters") or {}
        if not isinstance(entries, list | tuple) or not isinstance(parameters, Mapping):
            raise _bad(f"{label} is not laid out as one.", "Make 'expectations' a list, and its parameters a dict.")
        return Suite(label, list(entries), parameters)
    if isinstance(source, Mapping):
        if "type" not in source and "expectation_type" not in source:
            raise _bad(f"{label} has no 'expectations' list.", _FORMS)
        return Suite(label, [source], {})
    if hasattr(source, "expectations"):
        return Suite(label, list(source.expectations), getattr(source, "suite_parameters", None) or {})
    if hasattr(source, "expectation_type") or hasattr(source, "to_domain_obj"):
        return Suite(label, [source], {})
    if isinstance(source, Iterable) and not isinstance(source, str | bytes):
        return Suite(label, list(source), {})
    raise _bad(f"{label} cannot be a {type(source).__name__}.", _FORMS)


def _places(path: str | os.PathLike[str], search_path: Sequence[str]) -> list[Path]:
    given = Path(os.path.expanduser(path))  # noqa: PTH111 - Path.expanduser raises for an unknown user
    return list(dict.fromkeys((Path(folder) / given).absolute() for folder in (*search_path, ".")))


def _first_file(places: Iterable[Path]) -> Path | None:
    return next((place for place in places if os.path.isfile(place)), None)  # noqa: PTH113 - Path.is_file can raise


def _file(path: str | os.PathLike[str], search_path: Sequence[str]) -> Path:
    places = _places(path, search_path)
    if found := _first_file(places):
        return found
    raise _bad(
        f"There is no suite file at {' or '.join(map(str, places))}.",
        "Correct the path. For a suite in a GX project, give its name and project=.",
    )


def _project_file(name: Any, project: str, search_path: Sequence[str]) -> Path:
    if not isinstance(name, str):
        raise _bad("With project=, the suite must be given by its name.", "Give the name, or leave project= out.")
    places = _places(project, search_path)
    config = _first_file(
        place / inner / _PROJECT_FILE for place in places for inner in ("", "gx", "great_expectations")
    )
    if config is None:
        raise _bad(
            f"There is no GX project at {' or '.join(map(str, places))}.",
            f"Give the folder that holds {_PROJECT_FILE}, or its parent.",
        )
    store = config.parent / _store_folder(config)
    if found := _first_file(store / f"{form}.json" for form in (name, name.replace(".", "/"))):
        return found
    known = sorted(".".join(file.relative_to(store).with_suffix("").parts) for file in store.rglob("*.json"))
    raise _bad(f"The GX project {config.parent} has no suite {name!r}.", f"Its suites: {', '.join(known) or 'none'}.")


def _store_folder(config: Path) -> str:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        settings = YAML(typ="safe").load(read_text(config))
        backend = settings["stores"][settings.get("expectations_store_name", "expectations_store")]["store_backend"]
        return str(backend["base_directory"])
    except (YAMLError, RollbackError, LookupError, TypeError, AttributeError):
        raise _bad(
            f"{config} cannot be read, or names no local folder of suites.",
            "Mend it, or give the path of the suite's JSON file.",
        ) from None


def _read_json(path: Path, label: str) -> Any:
    try:
        return json.loads(read_text(path), object_pairs_hook=_without_repeats)
    except RollbackError as error:
        raise _bad(error.message, error.fix) from None
    except json.JSONDecodeError as error:
        slip = slip_at(error.doc, error.lineno, error.colno, "JSON")
        raise _bad(f"{label} is not valid JSON: {error}{slip}.", "Mend the file.") from None
    except (ValueError, RecursionError) as error:
        raise _bad(f"{label} is not valid JSON: {error}.", "Mend the file.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{key!r} is given twice in one object")
    return dict(pairs)


def _bad(message: str, fix: str) -> RollbackError:
    return RollbackError(Code.BAD_SUITE, message, fix)
