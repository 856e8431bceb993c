"""DLPack's capsules, in the form without a version, which every library gives and takes."""

import ctypes
from types import SimpleNamespace

import numpy as np

CUDA = 2
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tensor(ctypes.Structure):
    """`DLTensor`, with which a `DLManagedTensor` begins."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )

    @property
    def dtype(self) -> np.dtype | None:
        """None if NumPy has no such type."""
        known = self.code in _KINDS and self.lanes == 1 and self.bits in (8, 16, 32, 64, 128)
        return np.dtype(f"{_KINDS[self.code]}{self.bits // 8}") if known else None


def tensor_in(capsule: object) -> Tensor:
    """It lives as long as the capsule, whose maker frees it, since the capsule is not marked as used."""
    return Tensor.from_address(_pointer_in(capsule, b"dltensor"))


def exported(owner: object, address: int, shape: tuple[int, ...], dtype: np.dtype, device: int) -> object:
    """NumPy makes the capsule, of an array that it never reads, and its deleter keeps the owner alive."""
    interface = {
        "version": 3,
        "shape": shape,
        "typestr": dtype.str,
        "data": (address or dtype.itemsize, False),
    }
    capsule = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).__dlpack__()
    tensor = tensor_in(capsule)
    tensor.data, tensor.device_type, tensor.device_id = address, CUDA, device
    return capsule
