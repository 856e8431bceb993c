"""The one lock round all compiling and loading."""

import atexit
import os
import threading

# Neither LLVM nor isl may be entered by two threads at once. A fork waits for the lock, so that no child
# inherits half a compilation, or a library's own lock held by a thread that the child does not have.
TOOLCHAIN = threading.RLock()
os.register_at_fork(
    before=TOOLCHAIN.acquire, after_in_parent=TOOLCHAIN.release, after_in_child=TOOLCHAIN.release
)


@atexit.register
def _wait_for_the_compiler() -> None:
    """LLVM's tables are destroyed as the process ends, which a daemon thread inside it would not survive."""
    with TOOLCHAIN:
        pass
