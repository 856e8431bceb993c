"""Manifests and declarations as JSON, so that nothing read from disk is ever unpickled."""

import dataclasses
from typing import Any

from einc.runtime.abi import Manifest, Port
from einc.runtime.errors import Diagnostic, Span
from einc.runtime.signature import Declaration, Parameter

_RECORDS = {cls.__name__: cls for cls in (Declaration, Diagnostic, Manifest, Parameter, Port, Span)}


def encode(value: object) -> object:
    """Tuples become lists. A record or a dict becomes an object whose one key names its class."""
    if dataclasses.is_dataclass(value):
        return {type(value).__name__: {name: encode(item) for name, item in vars(value).items()}}
    if isinstance(value, dict):
        return {"dict": {name: encode(item) for name, item in value.items()}}
    if isinstance(value, tuple):
        return [encode(item) for item in value]
    return value


def decode(data: object) -> Any:
    if isinstance(data, dict):
        [(class_name, encoded)] = data.items()
        fields = {name: decode(item) for name, item in encoded.items()}
        return fields if class_name == "dict" else _RECORDS[class_name](**fields)
    if isinstance(data, list):
        return tuple(decode(item) for item in data)
    return data
