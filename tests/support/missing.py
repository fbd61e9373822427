"""Skipping for want of a program, which is never quiet."""

from __future__ import annotations

import os
from typing import NoReturn

import pytest

MISSING = "MISSING: "


def missing(reason: str) -> NoReturn:
    """Skip the test and name it at the end of the run. In CI, fail it."""
    if os.environ.get("CI", "").lower() in {"true", "1"}:
        pytest.fail(f"{MISSING}{reason}", pytrace=False)
    pytest.skip(f"{MISSING}{reason}")
