"""E2B's commands and terminals: through the SDK, and on the wire."""

import pytest

from e2b import PACKAGES, run_suite


@pytest.mark.parametrize("package", PACKAGES)
@pytest.mark.parametrize("suite", ["commands", "pty"])
def test_through_the_sdk(gateway, member, suite, package):
    run_suite(gateway, member, suite, package)
