"""What is downstream of what sagas wrote. Nothing here raises: what cannot be read is listed as a gap."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from airflow_rollback_provider.core.changes import Limits, Target
from airflow_rollback_provider.core.codec import load
from airflow_rollback_provider.core.downstream import AssetLink, BlastRadius, Dependent
from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.folding import folded
from airflow_rollback_provider.core.plans import UndoPlan
from airflow_rollback_provider.core.saga import Saga, StepState, TargetRef
from airflow_rollback_provider.effects.dbt.graph import downstream_of, nodes_of, relation_of
from airflow_rollback_provider.service import assets
from airflow_rollback_provider.service.addresses import key_of
from airflow_rollback_provider.service.horizon import GLANCE, THOROUGH, Horizon
from airflow_rollback_provider.service.journal import Journal
from airflow_rollback_provider.service.lineage import built_on
from airflow_rollback_provider.service.readers import readers
from airflow_rollback_provider.service.targets import Targets

_HURRIED = Limits(lock_timeout=1)
_RELATIONS = ("view", "materialized view", "dbt model", "dbt snapshot")


@dataclass
class _Place:
    """One database. `spans` has, for each relation, the entries between which it showed our writes."""

    target: TargetRef
    step: StepState | None = None
    spans: dict[str, tuple[int, float]] = field(default_factory=dict)
    recorded: list[Dependent] = field(default_factory=list)
    dropped: list[Dependent] = field(default_factory=list)

    def add(self, name: str, start: int, end: float) -> None:
        first, last = self.spans.get(name, (start, end))
        self.spans[name] = (min(first, start), max(last, end))


class Tracer:
    """One look.

    :param airflow: `None` if it is not to be asked.
    :param manifests: the paths of dbt's `manifest.json` files. `None` if nobody has said whether there are any.
    """

    def __init__(
        self, journal: Journal, targets: Targets, airflow: assets.Assets | None, manifests: Sequence[str] | None
    ) -> None:
        self._journal, self._targets, self._airflow, self._manifests = journal, targets, airflow, manifests
        self._gaps: list[str] = []

    def of_sagas(self, sagas: Sequence[Saga], unasked: str = "", glanced: Sequence[Saga] | None = None) -> BlastRadius:
        """With `unasked`, which says why, no target is opened.

        :param glanced: the sagas that a glance found to have built on these. Readers too then get only a glance.
        """
        places: dict[str, _Place] = {}
        links: list[AssetLink] = []
        with self._trying("the saga's record"):
            for saga in map(folded, sagas):
                for step in saga.applied:
                    if step.target and (labels := assets.written(step.plan)):
                        place = places.setdefault(step.target.id, _Place(step.target, step))
                        place.recorded += load(tuple[Dependent, ...], step.request.get("downstream", ()))
                        place.dropped += _dropped(step)
                        for label in labels:
                            place.add(label, step.order, step.undos[-1][0] if step.undone else math.inf)
                self._gaps += [f"what {step.name} wrote, which is not known yet" for step in saga.in_doubt]
                if saga.applied:
                    first = assets.first_of(self._journal, saga)
                    links += [_placed(link, first) for link in assets.recorded(first)]
        own = {saga.id for saga in sagas}
        radius = self._trace(list(places.values()), links, own, None, unasked, THOROUGH if glanced is None else GLANCE)
        named = own | {each.name for each in radius.dependents if each.kind == "saga"}
        later: dict[str, Dependent] = {}
        with self._trying("later sagas"):
            # One that changed the same rows has read them, though its SQL names no source.
            built = (other for saga in sagas for other in built_on(self._journal, saga)) if glanced is None else glanced
            for other in (other for other in built if other.id not in named):
                shared = (name for step in other.live for name in assets.written(step.plan) if name in radius.tables)
                later[other.id] = Dependent("saga", other.id, next(shared, ""), other.spec.owner)
        return BlastRadius(radius.tables, (*radius.dependents, *later.values()), tuple(dict.fromkeys(self._gaps)))

    def of_plans(self, target: Target, plans: Iterable[UndoPlan | None]) -> BlastRadius:
        """For a dry run, which has no saga."""
        places = []
        with self._trying("the database"):
            if labels := [label for plan in plans for label in assets.written(plan)]:
                source = self._targets.resolve(target)
                spans = dict.fromkeys(labels, (0, math.inf))
                places.append(_Place(TargetRef(source.engine, source.location, ""), None, spans))
        return self._trace(places, [], set(), target, "", THOROUGH)

    def _trace(
        self,
        places: list[_Place],
        links: list[AssetLink],
        own: set[str],
        tried: Target | None,
        unasked: str,
        horizon: Horizon,
    ) -> BlastRadius:
        tables = {place.target.id: list(place.spans) for place in places}
        found: list[Dependent] = []
        for place in places:
            views = self._views(place, tried, unasked)
            models = self._models(place, [view.name for view in views])
            here = _joined(list(place.spans), views, [*place.recorded, *models])
            for each in here:
                if each.kind in _RELATIONS and each.via in place.spans:
                    place.add(each.name, *place.spans[each.via])
            found += [*place.dropped, *here]
            if place.step:
                with self._trying("later sagas"):
                    found += self._taken(readers(self._journal, place.target.id, place.spans, own, horizon))
        guesses = [link for place in places for link in assets.by_uri(place.target, tables[place.target.id])]
        found += self._assets(links, guesses)
        labels = dict.fromkeys(label for each in tables.values() for label in each)
        return BlastRadius(tuple(labels), tuple(dict.fromkeys(found)), tuple(dict.fromkeys(self._gaps)))

    def _views(self, place: _Place, tried: Target | None, unasked: str) -> Sequence[Dependent]:
        if unasked:
            self._gaps.append(f"views: {unasked}")
            return ()
        with self._trying("views"):
            if place.step:
                with self._targets.reopen(place.step, _HURRIED) as backend:
                    return self._taken(backend.dependent_views(list(place.spans)))
            assert tried is not None
            with self._targets.open(self._targets.resolve(tried), _HURRIED) as backend:
                return self._taken(backend.dependent_views(list(place.spans)))
        return ()

    def _models(self, place: _Place, views: Sequence[str]) -> Iterator[Dependent]:
        if self._manifests is None:
            beyond = ", beyond those that rest on a dbt step" * bool(place.recorded)
            self._gaps.append(f"dbt models and exposures{beyond}: [rollback] dbt_manifests is not set")
        for path in self._manifests or ():
            found: list[Dependent] = []
            with self._trying(f"the dbt manifest {path}"):
                manifest = json.loads(Path(path).expanduser().read_bytes())
                if not isinstance(manifest, dict) or "nodes" not in manifest:
                    self._gaps.append(f"the dbt manifest {path}: it is not a manifest.json")
                    continue
                keys = {unique_id: key_of(relation_of(node)) for unique_id, node in nodes_of(manifest).items()}
                # The tables go first and alone, so that a model that is one of the views is listed, with its owner.
                for relations in (place.spans, views):
                    names = {key_of(name): name for name in relations}
                    ours = {unique_id: names[key] for unique_id, key in keys.items() if key in names}
                    found += downstream_of(manifest, ours, called=ours)
            yield from found

    def _assets(self, links: list[AssetLink], guesses: list[AssetLink]) -> Iterator[Dependent]:
        if not links and not guesses:
            return
        if self._airflow:
            with self._trying("Airflow's assets and DAGs" + ", beyond those recorded with the saga" * bool(links)):
                now = self._airflow.find(assets.merged([*links, *guesses]), consumers=True)
                self._gaps += now.gaps
                links = [*now.links, *(link for link in links if not any(map(link.is_same, now.links)))]
        else:
            self._gaps.append("Airflow's assets and DAGs: Airflow is not loaded for a database that is given by URL")
        for link in assets.merged(links):
            yield Dependent("asset", link.title, next(iter(link.tables), ""))
            yield from (Dependent("DAG", dag_id, link.title, owner) for dag_id, owner in sorted(link.dags.items()))

    def _taken(self, found: BlastRadius) -> Sequence[Dependent]:
        self._gaps += found.gaps
        return found.dependents

    @contextmanager
    def _trying(self, what: str) -> Iterator[None]:
        try:
            yield
        except RollbackError as error:
            self._gaps.append(f"{what}: {self._journal.hide(error.message)}")
        except Exception as error:
            # Its text could hold anything.
            self._gaps.append(f"{what}: {getattr(error, 'strerror', None) or type(error).__name__}")


def _dropped(step: StepState) -> list[Dependent]:
    """The views that went with what it rebuilt, which the catalog no longer lists."""
    schema = step.plan.schema if step.live and step.plan and step.plan.attribution == "window" else None
    gone = (each for each in (schema.changes if schema else ()) if each.action == "dropped")
    return [Dependent(f"dropped {each.kind}", each.name) for each in gone if each.kind in _RELATIONS]


def _placed(link: AssetLink, saga: Saga) -> AssetLink:
    """An outlet hangs from a table that its step wrote, or else from one of the saga's."""
    steps = sorted(saga.applied, key=lambda step: assets.task_of(step) not in link.tasks)
    return replace(
        link, tables=link.tables or tuple(label for step in steps for label in assets.written(step.plan))[:1]
    )


def _joined(tables: list[str], views: Sequence[Dependent], models: Sequence[Dependent]) -> list[Dependent]:
    """A view that dbt builds is listed once, as its model. Every `via` is spelt as the name that it refers to."""
    names = {key_of(name): name for name in (*(each.name for each in (*models, *views)), *tables)}
    ours = {key_of(table) for table in tables}
    found: dict[object, Dependent] = {key_of(view.name): view for view in views}
    for model in models:
        key = key_of(model.name) if model.kind in _RELATIONS else (model.kind, model.name)
        known = found.get(key)
        if known and not known.kind.startswith("dbt"):
            found[key] = replace(known, kind=model.kind, owner=model.owner or known.owner)
        elif not known and key not in ours:
            found[key] = replace(model, via=names.get(key_of(model.via), model.via))
    return list(found.values())
