"""Comments that waive a finding: `# rollback-lint: ignore[RL202] the reason`, on a statement or just above it."""

from __future__ import annotations

import ast
import re
import tokenize
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.lint.findings import ERROR, WARNING, Finding, Place, Rule
from airflow_rollback_provider.sql.files import read_text

FORM = "rollback-lint: ignore[CODE] the reason"
_MARK = re.compile(r"(?:#|--)\s*rollback-lint\s*:(.*)", re.I)
_WAIVER = re.compile(r"\s*ignore\s*\[([^\]]*)\][\s:-]*(.*)", re.I)
_WAIVABLE = set(Rule) - {Rule.BAD_WAIVER, Rule.UNUSED_WAIVER, Rule.NO_OWNER, Rule.BAD_POLICY}


@dataclass(frozen=True)
class _Waiver:
    place: Place
    lines: range
    code: str
    reason: str

    def covers(self, finding: Finding) -> bool:
        here = (place for place in finding.waivable_at if place.file == self.place.file)
        return finding.code == self.code and any(place.line in self.lines for place in here)


def waive(findings: Sequence[Finding], files: Mapping[str, bool]) -> tuple[list[Finding], list[Finding]]:
    """Those that stand, with the faults of the waivers themselves, and those that are waived.

    :param files: where to look. True for a file whose waivers have all had their chance to be used.
    """
    waivers: list[_Waiver] = []
    standing: list[Finding] = []
    waived: list[Finding] = []
    for file in files:
        for line, lines, text in _comments(file):
            try:
                waivers += _read(Place(file, line), lines, text)
            except ValueError as fault:
                standing.append(Finding(Rule.BAD_WAIVER, ERROR, file, line, f"The waiver {fault}.", f"Write `{FORM}`."))
    for finding in findings:
        if reason := next((waiver.reason for waiver in waivers if waiver.covers(finding)), None):
            waived.append(replace(finding, waiver=reason))
        else:
            standing.append(finding)
    for waiver in waivers:
        if files[waiver.place.file] and not any(map(waiver.covers, waived)):
            message = f"The waiver of {waiver.code} waives nothing."
            fix = "Remove it, or put it on the statement that the finding names."
            standing.append(Finding(Rule.UNUSED_WAIVER, WARNING, waiver.place.file, waiver.place.line, message, fix))
    return standing, waived


def _read(place: Place, lines: range, text: str) -> list[_Waiver]:
    if not (match := _WAIVER.fullmatch(text.rstrip())) or not match[1].strip():
        raise ValueError("names no code")
    codes = match[1].upper().replace(",", " ").split()
    if unknown := [code for code in codes if code not in _WAIVABLE]:
        raise ValueError(f"names {unknown[0]}, which is not a code that can be waived")
    if not re.search(r"\w", match[2]):
        raise ValueError("gives no reason")
    return [_Waiver(place, lines, code, match[2]) for code in codes]


def _comments(file: str) -> Iterator[tuple[int, range, str]]:
    """Each marked comment's line, the lines that it speaks for, and its text. In a SQL file that is all of them."""
    with suppress(OSError, SyntaxError, ValueError, tokenize.TokenError, RollbackError):
        if not file.endswith(".py"):
            lines = read_text(file).split("\n")
            marked = ((number, _MARK.search(line)) for number, line in enumerate(lines, 1))
            yield from ((number, range(1, len(lines) + 2), match[1]) for number, match in marked if match)
        elif b"rollback-lint" in (source := _source(Path(file))).lower():
            spans = _statements(ast.parse(source))
            for token in tokenize.tokenize(iter(source.splitlines(keepends=True)).__next__):
                is_text = token.type != tokenize.COMMENT
                for offset, line in enumerate(token.string.split("\n")):
                    if (match := _MARK.search(line)) and match[0].startswith("--") == is_text:
                        number = token.start[0] + offset
                        text = match[1].partition("\\n")[0].rstrip("\"'") if is_text else match[1]
                        yield number, next((span for span in spans if number < span.stop), range(0)), text


def _source(file: Path) -> bytes:
    archive = next(filter(Path.is_file, file.parents), None)
    return (zipfile.Path(archive, file.relative_to(archive).as_posix()) if archive else file).read_bytes()


def _statements(tree: ast.Module) -> list[range]:
    """The lines of each, in order. A block's are those of its head, so a waiver there is not for its body."""
    spans = []
    for node in ast.walk(tree):
        if isinstance(node, ast.stmt):
            inner = [
                child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.stmt | ast.excepthandler)
            ]
            parts = [part for child in inner for part in ast.walk(child) if hasattr(part, "lineno")]
            first = min([node.lineno, *(getattr(part, "lineno") for part in parts)])  # noqa: B009
            last = max([node.lineno, *(getattr(part, "end_lineno") for part in parts)])  # noqa: B009
            spans.append(range(first, (last if hasattr(node, "body") else node.end_lineno or last) + 1))
    return sorted(spans, key=lambda span: span.start)
