"""Why a program has no streaming form, in the user's terms."""

from einc.compiler.analysis.wording import diagnostic, title
from einc.compiler.ir.equations import Equation, Family, Input, Program
from einc.compiler.ir.expressions import Read
from einc.runtime.errors import Diagnostic, EincError, error

_CODE = "not-streamable"
# The message, over the array that is read, the label and the help.
_Reason = tuple[str, str, str]

RUNS_BACKWARD = (
    "{} runs from the last step to the first",
    "this reads a step that a stream has not had yet",
    "call the kernel on the whole sequence",
)
READS_AHEAD = (
    "a step needs a later step of {}",
    "a stream has not had this yet",
    "read only the present and the past, or end the range early enough for this read",
)
READS_ALL_THE_PAST = (
    "a stream would have to keep every step of {}",
    "there is no limit to how far back this reads",
    "carry what is needed in a recurrence, or limit the distance with a range or `clamp`",
)
READS_A_TOTAL = (
    "a step needs {}, which later steps would change",
    "this depends on the whole sequence",
    "use a running value, defined by a recurrence",
)
NEEDS_THE_END = (
    "a step depends on where the sequence ends, which a stream does not know",
    "this would change as more steps arrive",
    "compute each step from its own index and the steps before it",
)


def refusal(reason: _Reason, program: Program, equation: Equation, read: Read | None) -> EincError:
    message, label, help = reason
    span = read.span.whole if read and read.span else equation.span
    message = message.format(read and title(program.arrays[read.array]))
    return error(diagnostic(program.families[equation.family], _CODE, message, span, label, help))


def grows_another_way(family: Family) -> EincError:
    message = f"{title(family)} grows with the stream, but not by new steps at the end of one axis"
    help = "give it one axis for time, and index the past by distance, as in `x[t - k]`"
    return error(diagnostic(family, _CODE, message, family.origin.span, "a stream could not keep this", help))


def unfit(given: Input, problem: str, help: str) -> EincError:
    return error(Diagnostic(_CODE, f"{title(given)} {problem}", given.origin.span, help=help))
