"""The consequence classes of SQL, as far as its text tells. It refuses nothing: other readers do."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.policy import Consequence
from airflow_rollback_provider.sql.limits import MAX_MIGRATION_STATEMENTS
from airflow_rollback_provider.sql.migration import as_texts
from airflow_rollback_provider.sql.parameters import Parameters, bind_all
from airflow_rollback_provider.sql.refusals import is_boundary
from airflow_rollback_provider.sql.tokens import Source, Token, Tokens, at, words

# A statement is matched as its words in upper case, one space apart, with ' for a string. A name is one word.
_NAME = r"(?P<name>[^ ]+)"
_IF = r"(?:IF (?:NOT )?EXISTS )?"
_KINDS = (
    "TABLE|VIEW|SCHEMA|DATABASE|INDEX|SEQUENCE|TYPE|DOMAIN|FUNCTION|PROCEDURE|MACRO|TRIGGER|RULE|POLICY|EXTENSION|"
    "AGGREGATE|STATISTICS|ROLE|USER|STAGE|STREAM|TASK|PIPE|TAG|WAREHOUSE|MODEL"
)
_ALTERED = re.compile(rf"ALTER (?:\w+ ){{0,2}}?(?:{_KINDS}) {_IF}(?:ONLY )?{_NAME} (?P<actions>.*)")
_NAMES = r"(?P<names>[^ ]+(?: , [^ ]+)*)"
_DROPPED = re.compile(rf"DROP (?:\w+ ){{0,2}}?(?P<kind>{_KINDS}) (?:CONCURRENTLY )?{_IF}{_NAMES}")
_MADE = re.compile(rf"CREATE (?:\w+ ){{0,4}}?(?P<kind>{_KINDS}) (?:CONCURRENTLY )?{_IF}{_NAME}")
_EMPTIED = re.compile(rf"(?:\bDELETE FROM|^DELETE|^TRUNCATE(?: TABLE)?) {_IF}(?:ONLY )?{_NAMES}")
_FILLED = re.compile(rf"\b(?:INSERT (?:\w+ ){{0,2}}?INTO|^INSERT|^COPY(?: INTO)?|LOAD DATA INTO) {_NAME}")
_MERGED = re.compile(rf"\bMERGE (?:INTO )?{_NAME}")
_PART_DROPPED = re.compile(
    rf"DROP (?!(?:DEFAULT|NOT NULL|IDENTITY|EXPRESSION|CLUSTERING KEY)\b)(?:COLUMN |CONSTRAINT )?{_IF}{_NAME}"
)
_PART_MADE = re.compile(rf"(?:ADD (?:COLUMN |CONSTRAINT )?{_IF}|RENAME .*?\bTO ){_NAME}")
_COLUMN = r"(?:(?:ALTER|MODIFY) (?:COLUMN )?(?:IF EXISTS )?[^ ]+ )?"
_ENRICHES = re.compile(
    rf"{_COLUMN}(?:(?:UN)?SET (?:COMMENT(?: = ')?$|TAG )|COMMENT '$|"
    r"SET OPTIONS \( (?:(?:DESCRIPTION|FRIENDLY_NAME) = (?:'|NULL) |(?:LABELS|TAGS) = \[[^]]*\] |, )+\)$)"
)
_ASSERTS = re.compile(
    rf"(?:ADD|DROP) (?:CONSTRAINT|PRIMARY KEY|UNIQUE|FOREIGN KEY|CHECK|EXCLUDE)\b|(?:VALIDATE|ALTER) CONSTRAINT |"
    rf"{_COLUMN}(?:SET|DROP) NOT NULL$"
)
_CONSTRAINS = re.compile(r" (?:NOT NULL|PRIMARY KEY|UNIQUE|REFERENCES|CHECK)\b")
_ELEVATES = re.compile(
    r"^GRANT |^REASSIGN OWNED |^(?:CREATE|ALTER) (?:OR REPLACE )?(?:ROLE|USER|GROUP|SHARE) |"
    r"\bALTER DEFAULT PRIVILEGES .*\bGRANT |\bOWNER TO |\bSECURITY DEFINER\b|\bEXECUTE AS OWNER\b|"
    r"\b(?:DISABLE|NO FORCE) ROW LEVEL SECURITY|\b(?:CREATE|ALTER|DROP|UNSET) (?:\w+ ){0,4}POLIC(?:Y|IES)\b|"
    r"^(?:SET (?:LOCAL |SESSION )?|USE (?:SECONDARY )?)(?:ROLES?|SESSION AUTHORIZATION|AUTHORIZATION) "
)
_SPENDS = re.compile(r"(?:CREATE|ALTER) (?:OR REPLACE )?(?:WAREHOUSE|COMPUTE POOL|CAPACITY|RESERVATION|BI_CAPACITY)\b")
_IN_A_BLOCK = re.compile(
    r"(?:^|\b(?:BEGIN|THEN|ELSE|LOOP|DO) )(?=(?:ALTER|COMMENT|CREATE|DELETE|DROP|GRANT|INSERT|MERGE|TRUNCATE|WITH) )"
)
_SETS_UP = words("set reset use declare")


def consequences_of(sql: str | Sequence[str], parameters: Parameters, dialect: str) -> set[Consequence]:
    """Rows or an object are deleted if nothing later in the same SQL writes rows there, or takes the name."""
    found: set[Consequence] = set()
    removed: set[str] = set()
    with suppress(RollbackError):
        for text in bind_all(as_texts(sql), parameters, dialect):
            source = Source(text, dialect)
            for tokens in source.statements(MAX_MIGRATION_STATEMENTS):
                for line in () if is_boundary(tokens) else _lines(source, tokens):
                    found |= _classes(line, removed)
    return (found | ({Consequence.DELETES} if removed else set())) or {Consequence.COMPENSABLE}


def _lines(source: Source, tokens: Tokens) -> list[str]:
    """A block's statements are each taken to run. Those of a routine that is only defined are not."""
    whole = " ".join(_words(source, tokens))
    if whole.startswith("CREATE ") or " ; " not in whole:
        return [whole]
    return ["BLOCK", *(line[start.end() :] for line in whole.split(" ; ") if (start := _IN_A_BLOCK.search(line)))]


def _classes(line: str, removed: set[str]) -> set[Consequence]:
    found = {Consequence.ELEVATED_ACCESS} if _ELEVATES.search(line) else set()
    if _SPENDS.match(line):
        return found | {Consequence.SPEND}
    if line.startswith("COMMENT "):
        return {Consequence.ENRICHMENT}
    if altered := _ALTERED.match(line):
        return found.union(*(_action(altered["name"], action, removed) for action in _split(altered["actions"])))
    _follow(line, removed)
    if line.partition(" ")[0] in _SETS_UP:
        return found
    return found | {Consequence.ASSERTION if line.startswith("CREATE UNIQUE INDEX ") else Consequence.COMPENSABLE}


def _action(table: str, action: str, removed: set[str]) -> set[Consequence]:
    if dropped := _PART_DROPPED.match(action):
        removed.add(f"{table} {dropped['name']}")
    if made := _PART_MADE.match(action):
        beside = ".".join([*table.split(".")[:-1], made["name"]])
        removed -= {made["name"], beside} if action.startswith("RENAME TO ") else {f"{table} {made['name']}"}
    if _ENRICHES.match(action):
        return {Consequence.ENRICHMENT}
    if _ASSERTS.match(action):
        return {Consequence.ASSERTION}
    return {Consequence.COMPENSABLE, *([Consequence.ASSERTION] if _CONSTRAINS.search(action) else [])}


def _follow(line: str, removed: set[str]) -> None:
    if line.startswith("DROP "):
        dropped = _DROPPED.match(line)
        removed.update(
            [_object(dropped["kind"], name) for name in dropped["names"].split(" , ")] if dropped else [line]
        )
    elif line.startswith("CREATE "):
        if made := _MADE.match(line):
            removed.discard(_object(made["kind"], made["name"]))
    elif merged := _MERGED.search(line):
        if " THEN INSERT" in line:
            removed.discard(merged["name"])
        elif " THEN DELETE" in line:
            removed.add(merged["name"])
    else:
        removed.update(name for emptied in _EMPTIED.finditer(line) for name in emptied["names"].split(" , "))
        removed.difference_update(filled["name"] for filled in _FILLED.finditer(line))


def _object(kind: str, name: str) -> str:
    """A view can take a table's place. An index is dropped by its schema and name, and made by its name alone."""
    return name if kind in ("TABLE", "VIEW") else f"{kind} {name.rpartition('.')[2] if kind == 'INDEX' else name}"


def _split(actions: str) -> Iterator[str]:
    depth, current = 0, list[str]()
    for word in actions.split(" "):
        depth += (word in ("(", "[", "{")) - (word in (")", "]", "}"))
        if word == "," and not depth:
            yield " ".join(current)
            current = []
        else:
            current.append(word)
    yield " ".join(current)


def _words(source: Source, tokens: Tokens) -> list[str]:
    found: list[str] = []
    for index, token in enumerate(tokens):
        if token.key in ("(", "[", "{"):
            found += [token.key, *_words(source, token.inner), ")]}"["([{".index(token.key)]]
        elif token.kind == "string":
            found += _block(source, token) if tokens[0].key in ("DO", "EXECUTE") else ["'"]
        elif found and "." in (token.key, at(tokens, index - 1).key):
            found[-1] += _word(token)
        else:
            found.append(_word(token))
    return found


def _word(token: Token) -> str:
    return re.sub(r"\s", "_", token.unquoted).upper() if token.kind == "quoted" else token.key or token.text


def _block(source: Source, body: Token) -> list[str]:
    with suppress(RollbackError):
        inner = Source(body.value, source.dialect)
        return [word for tokens in inner.statements(MAX_MIGRATION_STATEMENTS) for word in (";", *_words(inner, tokens))]
    return ["'"]
