"""Tools for testing a back end against the promises. They need pytest."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.conformance", f"{__name__}.trial")
