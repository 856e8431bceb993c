"""Settings for every test."""

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """The tests neither read nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EINC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("EINC_NUM_THREADS", raising=False)
        yield
