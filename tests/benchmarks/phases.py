"""Sorts the statements of a profile into the phases of a step or an undo, by their text."""

from __future__ import annotations

import re
from collections import Counter

_PHASES = {
    "the step's own SQL": r"the step's own",
    "commit and close": r"COMMIT|disconnecting",
    "connecting": r"connecting",
    "the ledger": r"\w+ the ledger",
    "Python": r"Python",
    "the digest": r"SELECT CAST\(count\(\*\) AS varchar\)",
    "saving rows": r'INSERT INTO "_rollback"\."s_|SELECT count\(\*\) FILTER \(WHERE op',
    "the tally": r".*(AS bucket|SELECT h FROM|y LIMIT \d+\) x)",
    "judging rows": r"CREATE TEMP .* AS rewrites|UPDATE \d+ |SELECT op, verdict|ANALYZE \d+ \(op",
    "writing the undo": r'(UPDATE|DELETE FROM|INSERT INTO) (ONLY )?"(public|main)"|WITH _rb_write',
    "confirming": r"SELECT count\(\*\) FILTER \(WHERE CASE|SELECT \(SELECT coalesce\(sum\(abs",
    "guards": r"SELECT count\(\*\), coalesce|.*(pg_stat_get_xact|AS h FROM|list\(r0\))",
    "finding changed rows": r"CREATE TEMP TABLE|ANALYZE|INSERT INTO \d",
    "catalogs and locks": r"",
}


def by_phase(profile: Counter) -> dict[str, float]:
    phases: Counter = Counter()
    for statement, spent in profile.items():
        phases[next(name for name, pattern in _PHASES.items() if re.match(pattern, statement))] += spent
    return dict(phases)
