"""Hides credentials in SQL and messages. Every pattern scans a character a bounded number of times."""

from __future__ import annotations

import re

_NAME = (
    r"(?:password|passwd|passphrase|(?<![a-z])pwd|secret|token|credentials?|authorization|connection_string"
    r"|(?:access|secret|api|account|private|encryption|footer|master_symmetric)[_-]?key(?:_id)?|(?<!\w)key_id)"
)
_QUOTED = r"""(?:E'(?:[^'\\]|\\.|'')*+'?|'(?:[^']|'')*+'?|\$\$(?:[^$]|\$(?!\$))*+(?:\$\$)?)"""
_RULES = [
    (re.compile(pattern, re.IGNORECASE | re.DOTALL), replacement)
    for pattern, replacement in [
        (r"""(://[^\s:/'"]*+:)(?!\d++/)(?:(?!://)[^\s'"])+@""", r"\1***@"),
        (r"(://)[\w-]{20,}+@", r"\1***@"),
        (
            r"""([?&;](?:sig|signature|key|awsaccesskeyid|x-(?:amz|goog)-(?:signature|credential))=)[^\s&'"]++""",
            r"\1***",
        ),
        (r"(\bBearer )[\w.~+/=-]{8,}+", r"\1***"),
        # A connection string inside an SQL string has its own quotes doubled.
        (rf"({_NAME}\s*+=\s*+)''(?=[^\s',;)])[^']*+''", r"\1''***''"),
        (rf"""({_NAME}(?:["']?\s*+(?::=|=>|=|:)\s*+|\s++)){_QUOTED}""", r"\1'***'"),
        (rf"""({_NAME}(?:"\s*+:\s*+|=))"(?:[^"\\]|\\.)*+"?""", r'\1"***"'),
        (rf"""({_NAME}=)(?!(?:null\b|excluded\.|\w++\(|%\(|%s\b))[^\s'"&;]++""", r"\1***"),
        (rf"(\b(?:ENCRYPTION_KEY|IDENTIFIED BY)\s++|[(,]\s*+KEY\s++){_QUOTED}", r"\1'***'"),
    ]
]


def mask(text: str) -> str:
    for pattern, replacement in _RULES:
        text = pattern.sub(replacement, text)
    return text
