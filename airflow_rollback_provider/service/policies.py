"""The policy file as it is at this moment, and the earlier ones that the ledger keeps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from airflow_rollback_provider import sql
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action, Event
from airflow_rollback_provider.core.policy import NO_POLICY, Policy, Rules
from airflow_rollback_provider.core.policy_file import parse_policy, unreadable
from airflow_rollback_provider.ledger import Ledger

SHORTEST_HASH = 6


@dataclass(frozen=True)
class PolicyFile:
    """It is read at every use, so that an edit holds for a saga that is running. An empty `path` is no file."""

    path: str = ""
    _kept: set[str] = field(default_factory=set, repr=False, compare=False)

    def read(self) -> Policy:
        if not self.path:
            return NO_POLICY
        try:
            text = sql.read_text(self.path)
        except RollbackError as error:
            raise unreadable(f"The policy in [rollback] policy_file cannot be used. {error.message}") from None
        return parse_policy(text, f"The policy {self.path}")

    def if_readable(self) -> Policy | None:
        try:
            return self.read()
        except RollbackError:
            return None

    def rules_if_known(self, domain: str) -> Rules | None:
        try:
            return self.read().rules(domain)
        except RollbackError:
            return None

    def stamp(self, keep: Callable[[Policy], None]) -> str | None:
        """The hash for a receipt, once `keep` has put the policy in the ledger. `None` if it cannot be read."""
        if (policy := self.if_readable()) is None:
            return None
        if policy.text and policy.hash not in self._kept:
            keep(policy)
            self._kept.add(policy.hash)
        return policy.hash


def without_secrets(text: str) -> str:
    """No value of a policy is a secret, but a comment may hold one."""
    return "\n".join(
        code + mark + sql.mask(comment) for code, mark, comment in (line.partition("#") for line in text.split("\n"))
    )


def recorded_policies(ledger: Ledger) -> list[Event]:
    """Oldest first. An entry's `resource` is the hash, and its argument `text` the file."""
    return ledger.notes([Action.POLICY_RECORDED])


def recorded_policy_text(ledger: Ledger, start: str) -> tuple[str, str]:
    """The hash that begins with `start`, and its text."""
    start = start.strip().lower()
    texts = {NO_POLICY.hash: ""} | {event.resource: event.arguments["text"] for event in recorded_policies(ledger)}
    found = [(digest, text) for digest, text in texts.items() if digest.startswith(start)]
    if len(start) < SHORTEST_HASH or len(found) != 1:
        raise RollbackError(
            Code.BAD_ARGUMENT,
            f"No one policy in the ledger {ledger.location} has the hash {start!r}.",
            "List them with `airflow-rollback policy --history`.",
        )
    return found[0]
