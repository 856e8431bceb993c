"""What to write instead of things that the language leaves out, or that other languages spell otherwise."""

from dataclasses import dataclass

from einc.runtime.errors import Diagnostic, EincError, Span, error


@dataclass(frozen=True)
class LeftOut:
    feature: str
    instead: str

    def at(self, span: Span) -> EincError:
        return error(Diagnostic("unsupported", f"einc has no {self.feature}", span, help=self.instead))


LOOPS = LeftOut(
    "loops",
    "write a recurrence, `let h[t in 1..T] = f(h[t - 1])`, with `until` to stop early, "
    "or a reduction, `sum[i](x[i])`",
)
MUTATION = LeftOut(
    "mutation",
    "give a value its name with `let`, which may shadow an earlier one; "
    "for a value that changes step by step, write `let s[t in 1..T] = s[t - 1] + x[t]`",
)
ASSIGNMENT = LeftOut("assignment", MUTATION.instead)
SLICES = LeftOut(
    "slices",
    "name the positions with an index: `let part[i in 0..b - a] = x[a + i]`, or `let column[i] = x[i, 0]`",
)
MATCH = LeftOut("`match`", "write `if k == 0 { ... } else if k == 1 { ... } else { ... }`")
STRUCTS = LeftOut("structs", "use a tuple: `let p = (a, b)`, then `p.0` or `let (a, b) = p`")
ENUMS = LeftOut("enums", 'pass a string or a `const` integer, and test it: `if mode == "mean" { ... }`')
COMPREHENSIONS = LeftOut(
    "comprehensions", "define a family: `let y[i in 0..n] = f(i)`; `where` after the body filters it"
)
JAGGED = LeftOut(
    "jagged arrays",
    "pad the rows to one length, and pass their lengths too: `x: [float; B, T], lengths: [int; B]`",
)
COMPLEX = LeftOut("complex numbers", "keep the real and imaginary parts in a tuple, `(re, im)`")
PYTHON = LeftOut(
    "calls into Python",
    "compute the value in Python and pass it as an argument; `use std::ml` imports a module of .ein source",
)
MEMBERS = LeftOut(
    "named fields, methods or calls into Python",
    "call a function, `len(x)` or `exp(x)`; read a tuple by position, `p.0`; "
    "reach into a module with `ml::lstm`",
)

# None of these words is reserved: `match` is a good name for a score. They count only where a parse fails.
LEFT_OUT_WORDS = {
    "for": LOOPS,
    "while": LOOPS,
    "loop": LOOPS,
    "mut": MUTATION,
    "var": MUTATION,
    "match": MATCH,
    "switch": MATCH,
    "struct": STRUCTS,
    "class": STRUCTS,
    "impl": STRUCTS,
    "trait": STRUCTS,
    "enum": ENUMS,
    "jagged": JAGGED,
    "import": PYTHON,
    "from": PYTHON,
}

_FUNCTION = "define a function as `fn f(x) { ... }`, or `pub fn` for a kernel"
IF = "write `if condition { a } else { b }`"
RANGE = "a range stands in the brackets of a definition or a reduction: `h[t in 1..T]`, `sum[k in 0..n](...)`"

WRITE_RANGE = "write a range as `t in 0..T`, `t in 0..=T` or `t in rev(0..T)`"
UNPACK = "take a tuple or an array apart as `let (a, b) = p`"
SEVERAL_FAMILIES = "a clause defines one family, whose cells may be tuples: `s[t] = (a, b)`, then `s[t].0`"

# Words of other languages that start a phrase.
LEADING_WORDS = {
    "return": "the last expression of a block is its value: leave out `return`",
    "def": _FUNCTION,
    "function": _FUNCTION,
    "lambda": "write a lambda as `|x| x + 1`",
    "not": "write `!`",
    "elif": "write `else if`",
    "assert": 'write `assert(condition, "message")`',
    "print": "write `print(value)`",
    "mod": "a file is a module: `use cells` imports `cells.ein`",
}

# Names of other languages, for when the program does not define them.
NAMES = {
    "return": LEADING_WORDS["return"],
    "not": LEADING_WORDS["not"],
    "True": "write `true`",
    "False": "write `false`",
    "None": "write `none`",
    "π": "write `pi`",
    "pow": "write `a ** b`",
    "rev": "`rev` stands round a range: `t in rev(0..T)`",
    "zeros": "define a family, `let zeros[i in 0..n] = 0.0`; a plain `0.0` starts a state of any shape",
}

# By the token at which the parse failed.
TOKENS = {
    "^": "write `**` for a power, or `bitxor(a, b)` for an exclusive or",
    "&": "write `&&` for conditions, or `bitand(a, b)` for bits",
    "~": "write `!` for a condition, or `bitxor(a, -1)` for bits",
    "/*": "a comment starts with `//`, on each of its lines",
    "#": "a comment starts with `//`",
    "'": 'a string takes double quotes, "like this", and a name cannot hold a prime',
    "\\": "a statement goes on by itself after an operator, or inside `(` or `[`",
    "?": IF,
    "...": "write `a..b` for a range, `a..=b` to include `b`, and `..rest` for any number of axes",
    "..": RANGE,
    "..=": RANGE,
    "in": RANGE,
    "and": "write `&&`",
    "or": "write `||`",
    "elif": "write `else if`",
    "then": IF,
    "else": "`else` follows the `}` of an `if`, with no `;` between them",
    "where": "`where` follows the whole body, outside its brackets: `sum[i](x[i]) where x[i] > 0`",
    "until": "`until` ends a clause, after any `where`: `let x[k in 1..n] = f(x[k - 1]) until x[k] < 0.01`",
    **dict.fromkeys("×·⋅∗∙⊙", "write `*`"),
    **dict.fromkeys("‐‑‒–—", "write `-`"),
    **dict.fromkeys("÷∕⁄", "write `/`"),
    **dict.fromkeys("“”„‘’", 'write a plain `"`'),
    **dict.fromkeys("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "write a power as `x ** 2`"),
    **dict.fromkeys("₀₁₂₃₄₅₆₇₈₉", "write a plain digit, `x0`, or an index, `x[0]`"),
    "≤": "write `<=`",
    "≥": "write `>=`",
    "≠": "write `!=`",
    "∈": "write `in`",
    "∞": "write `inf`",
    "√": "write `sqrt(x)`",
    "∑": "write `sum[i](...)`",
    "∏": "write `prod[i](...)`",
    "…": "write `..`",
}

# By that token when it follows a whole operand, where it would be an operator.
OPERATORS = {
    "|": "write `||` for conditions, `bitor(a, b)` for bits, or `|>` for a pipeline",
    "@": "write a matrix product as `let c[i, j] = sum[k](a[i, k] * b[k, j])`",
    "if": IF,
    "=": "write `==` to compare",
    "mod": "write `mod(a, n)`",
}

# By that token and the one before it.
PAIRS = {
    ("<", "<"): "write `shl(a, n)`",
    (">", ">"): "write `shr(a, n)`",
    ("=", ">"): "write a lambda as `|x| x + 1`, and a comparison as `>=`",
    ("==", "="): "write `==`",
    (":", "="): "write `=`",
    ("let", "["): UNPACK,
    ("]", "["): "put all the slots of a definition in one pair of brackets: `h[t, b]`",
}
