"""What can be wrong with the GPU, or with the software for it."""

from einc.runtime.errors import Diagnostic, EincError


class DeviceError(EincError, RuntimeError):
    """There is no GPU that einc can use, or it failed. Its code is `device`."""


def device_error(message: str, remedy: str) -> DeviceError:
    return DeviceError(Diagnostic("device", message, help=remedy))


def missing_extra(problem: str) -> DeviceError:
    return device_error(
        f"the target is `cuda`, but {problem}",
        'install einc\'s extra `cuda`: `pip install ".[cuda]"` in its folder',
    )
