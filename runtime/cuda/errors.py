"""What can be wrong with the GPU, or with the software for it."""

from typing import TYPE_CHECKING

from einc.runtime.errors import Diagnostic, EincError

if TYPE_CHECKING:  # `import einc` does without NumPy
    from einc.runtime.arrays import Place


class DeviceError(EincError, RuntimeError):
    """There is no GPU that einc can use, or it failed, or the arrays are on several. The code is `device`."""


def device_error(message: str, remedy: str) -> DeviceError:
    return DeviceError(Diagnostic("device", message, help=remedy))


def missing_extra(problem: str) -> DeviceError:
    return device_error(
        f"the target is `cuda`, but {problem}",
        'install einc\'s extra `cuda`: `pip install ".[cuda]"` in its folder',
    )


def on_two_devices(first: tuple["Place", str], second: tuple["Place", str]) -> DeviceError:
    """For two arguments, each with where it is."""
    message = f"`{first[0].name}` is on {first[1]}, but `{second[0].name}` is on {second[1]}"
    return DeviceError(Diagnostic("device", message, second[0].span, help="move all arrays to one device"))
