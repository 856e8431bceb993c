import pytest


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Once JAX has started its threads every fork in the process warns, so its tests come last."""
    items.sort(key=lambda item: item.path.name in ("test_jax.py", "test_races.py"))
