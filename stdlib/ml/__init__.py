"""Machine learning: `std::ml` in source."""

from einc.stdlib import expose
from einc.stdlib.ml.torch_weights import from_torch as from_torch

globals().update(expose("ml"))
