"""Why a program has no streaming form, in the user's terms."""

from einc.compiler.analysis.wording import title
from einc.compiler.ir.equations import Equation, Family, Program
from einc.compiler.ir.expressions import Read
from einc.runtime.errors import Diagnostic, EincError, Span, error


def refusal(message: str, span: Span, label: str = "", help: str = "") -> EincError:
    return error(Diagnostic("not-streamable", message, span, label, help))


def place(equation: Equation, read: Read | None) -> Span:
    return read.span.whole if read and read.span else equation.span


def runs_backward(program: Program, equation: Equation, read: Read) -> EincError:
    return refusal(
        f"{title(program.families[equation.family])} runs from the last step to the first",
        place(equation, read),
        "this reads a step that a stream has not had yet",
        "call the kernel on the whole sequence",
    )


def reads_ahead(program: Program, equation: Equation, read: Read) -> EincError:
    return refusal(
        f"a step needs a later step of {title(program.arrays[read.array])}",
        place(equation, read),
        "a stream has not had this yet",
        "read only the present and the past, or end the range early enough for this read",
    )


def reads_all_the_past(program: Program, equation: Equation, read: Read) -> EincError:
    return refusal(
        f"a stream would have to keep every step of {title(program.arrays[read.array])}",
        place(equation, read),
        "there is no limit to how far back this reads",
        "carry what is needed in a recurrence, or limit the distance with a range or `clamp`",
    )


def reads_a_total(program: Program, equation: Equation, read: Read) -> EincError:
    return refusal(
        f"a step needs {title(program.arrays[read.array])}, which later steps would change",
        place(equation, read),
        "this depends on the whole sequence",
        "use a running value, defined by a recurrence",
    )


def needs_the_end(equation: Equation, read: Read | None) -> EincError:
    return refusal(
        "a step depends on where the sequence ends, which a stream does not know",
        place(equation, read),
        "this would change as more steps arrive",
        "compute each step from its own index and the steps before it",
    )


def grows_another_way(family: Family) -> EincError:
    return refusal(
        f"{title(family)} grows with the stream, but not by new steps at the end of one axis",
        family.origin.span,
        "a stream could not keep this",
        "give it one axis for time, and index the past by distance, as in `x[t - k]`",
    )
