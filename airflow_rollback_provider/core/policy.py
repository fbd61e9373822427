"""Who may do what: the levels, the consequence classes, and each domain's rules."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum

from airflow_rollback_provider.core.errors import Code, RollbackError

ANY_DOMAIN = "*"


class Level(IntEnum):
    """A lower one is stricter."""

    L0 = 0
    L1 = 1
    L2 = 2
    L3 = 3
    L4 = 4

    @classmethod
    def of(cls, given: object) -> Level:
        name = "L" + str(given).strip().upper().removeprefix("L")
        if name not in cls.__members__:
            raise RollbackError(Code.BAD_ARGUMENT, f"level cannot be {given!r}.", "Use one of 'L0' to 'L4'.")
        return cls[name]

    @property
    def title(self) -> str:
        return f"{self.name} ({('manual', 'observe', 'propose', 'act reversibly', 'autonomous')[self]})"


class Consequence(StrEnum):
    """In rising order. Those after `SEVERE` are its kinds."""

    ENRICHMENT = "enrichment"
    ASSERTION = "assertion"
    COMPENSABLE = "compensable"
    SEVERE = "severe"
    SPEND = "spend"
    ELEVATED_ACCESS = "elevated_access"
    DELETES = "deletes"
    IRREVERSIBLE = "irreversible"

    @classmethod
    def of(cls, given: object) -> Consequence:
        try:
            return cls("_".join(str(given).lower().replace("-", " ").split()))
        except ValueError:
            fix = f"Use one of {', '.join(cls)}."
            raise RollbackError(Code.BAD_ARGUMENT, f"{given!r} is not a consequence class.", fix) from None


SEVERE_KINDS = frozenset(list(Consequence)[4:])


def in_order(consequences: Iterable[str]) -> tuple[str, ...]:
    """Each once, the mildest first, and `severe` before any of its kinds."""
    found = set(consequences)
    found |= {Consequence.SEVERE} if found & SEVERE_KINDS else set()
    return tuple(each.value for each in Consequence if each in found)


def class_of(consequences: Collection[str]) -> str:
    """The gravest, in words."""
    ordered = in_order(consequences) or (Consequence.COMPENSABLE.value,)
    kinds = [each.replace("_", " ") for each in ordered if each in SEVERE_KINDS]
    return f"severe ({', '.join(kinds)})" if kinds else ordered[-1]


def same_name(one: str, other: str) -> bool:
    return one.strip().casefold() == other.strip().casefold()


@dataclass(frozen=True)
class Person:
    """
    :param airflow_id: the id under which Airflow knows them, where that is not their user name.
    """

    email: tuple[str, ...] = ()
    slack_webhook_conn_id: str = ""
    airflow_id: str = ""


@dataclass(frozen=True)
class Rules:
    """One domain's.

    :param approvers: are asked together; by default the owner.
    :param escalate_to: are asked one after another, when nobody has answered for `answer_minutes`.
    :param needs_person: the consequence classes that wait for an approver at every level.
    :param trip_after: this many failed or undone sagas in a row drop the domain to L2. 0: never.
    :param earn_after: how many changes the report wants to see before the next level.
    """

    level: Level = Level.L3
    owner: str = ""
    approvers: tuple[str, ...] = ()
    escalate_to: tuple[str, ...] = ()
    answer_minutes: float = 240
    bar_requester: bool = False
    needs_person: tuple[str, ...] = ()
    trip_after: int = 0
    earn_after: int = 20

    @property
    def named(self) -> tuple[str, ...]:
        """Everyone who may ever approve."""
        return (*(self.approvers or (self.owner,)), *self.escalate_to)


@dataclass(frozen=True)
class Policy:
    """`domains` are by their name in lower case. With no `text`, it is the one that applies when there is no file."""

    text: str = ""
    domains: Mapping[str, Rules] = field(default_factory=lambda: {ANY_DOMAIN: Rules()})
    people: Mapping[str, Person] = field(default_factory=dict)

    @property
    def hash(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    def rules(self, domain: str) -> Rules:
        """A domain that it does not know is refused, or any DAG could leave its rules by a change of name."""
        if found := self.domains.get(domain.strip().casefold()) or self.domains.get(ANY_DOMAIN):
            return found
        raise RollbackError(
            Code.UNKNOWN_DOMAIN,
            f"The policy has no domain {domain!r}.",
            f'Use one of {", ".join(self.domains)}; or add it to the policy, or [domains."*"] for all others.',
        )

    def person(self, name: str) -> Person:
        return self.people.get(name.strip().casefold(), Person())

    def name_of(self, airflow_id: str, name: str) -> str:
        """Of a user of Airflow. One whose id is in the policy is known by that alone."""
        named = (each for rules in self.domains.values() for each in rules.named)
        by_id = (each for each in named if self.person(each).airflow_id == airflow_id)
        return next(by_id, name if self.person(name).airflow_id in {"", airflow_id} else f"{name} (id {airflow_id})")


NO_POLICY = Policy()
