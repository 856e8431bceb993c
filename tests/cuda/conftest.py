import pytest

from tests.cuda.machines import ON_A_GPU, machine


@pytest.fixture
def gpu():
    """The stand-in, installed; or None where there is a real GPU to use."""
    with machine() as stand_in:
        yield stand_in


@pytest.fixture
def stand_in(gpu):
    if ON_A_GPU:
        pytest.skip("it looks at the stand-in's records")
    return gpu
