"""Colours for `.ein` source, wherever Pygments gives them: Sphinx, MkDocs, `pygmentize`.

Pygments imports every plug-in when it looks for a lexer, so this module imports nothing of the compiler.
"""

from typing import ClassVar

from pygments.lexer import RegexLexer, words
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Text, Whitespace

_NAME = r"[A-Za-z_\x80-\U0010ffff][0-9A-Za-z_\x80-\U0010ffff]*"
_END = r"(?![0-9A-Za-z_\x80-\U0010ffff])"

_KEYWORDS = "as else if in until where"
_DECLARATIONS = "const fn let pub"
_CONSTANTS = "true false none inf nan pi"
_TYPES = "f32 f64 i8 u8 i16 i32 i64 bool int float str"
_REDUCTIONS = "sum prod max min argmax argmin logsumexp any all"
_FUNCTIONS = (
    "exp expm1 log ln log1p log2 sqrt rsqrt sin cos tan atan2 tanh erf lgamma sigmoid softplus logaddexp "
    "abs sign min max clamp floor ceil round div mod bitand bitor bitxor shl shr isnan isinf "
    "len shape typeof uniform normal assert print"
)


class EinLexer(RegexLexer):
    name = "ein"
    aliases = ("ein", "einc")
    filenames = ("*.ein",)
    mimetypes = ("text/x-ein",)

    tokens: ClassVar = {
        "root": [
            (r"\s+", Whitespace),
            (r"///(?!/).*", String.Doc),
            (r"//.*", Comment.Single),
            (r'"([^"\\\n]|\\.)*"?', String),
            (rf"#\[\s*{_NAME}", Name.Decorator),
            (rf"(?<=\bfn ){_NAME}", Name.Function),
            (rf"use{_END}", Keyword.Namespace),
            (rf"{_NAME}(?=::)", Name.Namespace),
            (r"rev(?=\s*\()", Keyword),
            (words(_KEYWORDS.split(), suffix=_END), Keyword),
            (words(_DECLARATIONS.split(), suffix=_END), Keyword.Declaration),
            (words(_CONSTANTS.split(), suffix=_END), Keyword.Constant),
            (words(_TYPES.split(), suffix=_END), Keyword.Type),
            (words(_REDUCTIONS.split(), suffix=r"(?=\[)"), Name.Builtin),
            (words(_FUNCTIONS.split(), suffix=r"(?=\()"), Name.Builtin),
            (_NAME, Name),
            (r"\.\.=?|\|>|\*\*|[-+*/%<>=!&|@?]", Operator),
            # A field, as in `s.0.1`, is not a fraction.
            (r"(?<=[\w)\]])\.[0-9]+", Name.Attribute),
            (r"([0-9][0-9_]*\.(?!\.)[0-9_]*|\.[0-9][0-9_]*)([eE][+-]?[0-9]+)?", Number.Float),
            (r"[0-9][0-9_]*[eE][+-]?[0-9]+", Number.Float),
            (r"[0-9][0-9A-Za-z_]*", Number.Integer),
            (r"[()\[\]{},;:.]", Punctuation),
            (r".", Text),
        ]
    }
