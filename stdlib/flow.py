"""Steps for `|>` chains: `std::flow` in source."""

from einc.stdlib import expose

globals().update(expose("flow"))
