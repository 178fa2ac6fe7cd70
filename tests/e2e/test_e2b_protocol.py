"""What all of E2B's routes have in common: credentials, framing and failures."""

import pytest

from e2b import PACKAGES, run_suite


@pytest.mark.parametrize("package", PACKAGES)
def test_refusals_through_the_sdk(gateway, member, package):
    run_suite(gateway, member, "refusals", package)
