"""The `%%ein` cell of IPython and Jupyter."""

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

from einc.checking import findings_in
from einc.modules import Module
from einc.runtime.errors import EincError
from einc.runtime.signature import Source
from einc.units import Unit


def extend(shell: InteractiveShell) -> None:
    def ein(line: str, cell: str) -> None:
        """Defines each `pub fn` of the cell, and `main` if it has top-level statements, as a kernel.

        `%%ein name` also defines `name` as the module.
        """
        name = line.strip()
        if name and not name.isidentifier():
            raise UsageError(f"%%ein takes one name for the module, or nothing, but was given `{name}`")
        # The magic's own line counts, so that errors have the numbers that stand beside the cell.
        unit = Unit(Source("\n" + cell))
        for finding in findings_in(unit.module):
            if isinstance(finding, EincError):
                raise finding
        module = Module(unit)
        shell.user_ns.update(vars(module) | ({name: module} if name else {}))

    shell.register_magic_function(ein, "cell")
