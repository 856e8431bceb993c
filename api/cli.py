"""The `einc` command. Each command imports what it needs, so that `check` starts quickly."""

import atexit
import gc
import json
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import einc
from einc.runtime.errors import Diagnostic, EincError, error
from einc.terminal import diagnostics, record, report

if TYPE_CHECKING:
    from einc.kernels import Kernel

_ALLOCATIONS_BETWEEN_COLLECTIONS = 1_000_000

app = typer.Typer(
    help="A compiler for recurrence equations.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Files = Annotated[list[Path], typer.Argument(metavar="FILE...", help="Source files.")]
File = Annotated[Path, typer.Argument(metavar="FILE", help="A source file or a built package.")]
Call = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[KERNEL] [NAME=VALUE]...",
        help="A value is a number, a JSON list, a word, a.npy or a.npz:key.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"einc {einc.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def check(files: Files, as_json: AsJson = False) -> None:
    """Report every error and warning, compiling nothing."""
    from einc.checking import findings

    found = [(file, finding) for file in files for finding in findings(file)]
    if as_json:
        print(json.dumps([record(file, finding) for file, finding in found], indent=2))
    else:
        for _, finding in found:
            report(finding)
    if any(isinstance(finding, EincError) for _, finding in found):
        raise typer.Exit(1)


@app.command()
def build(
    files: Files,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="Where to.")] = Path("build"),
    target: Annotated[Literal["cpu", "cuda"], typer.Option(help="What to compile for.")] = "cpu",
) -> None:
    """Write each file as the importable package DIR/<stem>/."""
    from einc.building import package_files
    from einc.installing import check_place, install

    folders: dict[Path, Path] = {}
    for file in files:
        other = folders.setdefault(output / file.stem, file)
        if other.resolve() != file.resolve():
            raise typer.BadParameter(f"`{other}` and `{file}` would both be built as `{output / file.stem}`")
    with diagnostics():
        # Nothing is replaced until everything has compiled.
        packages = {folder: package_files(file, target) for folder, file in folders.items()}
        for folder in folders:
            check_place(folder)
        for folder, contents in packages.items():
            install(folder, contents)
            print(f"built {folder}")


@app.command()
def run(
    file: File,
    call: Call = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="OUT.npz", help="Save the results too.")
    ] = None,
    picture: Annotated[
        Path | None, typer.Option("--plot", metavar="OUT.png", help="Draw the results; also .svg or .pdf.")
    ] = None,
    stream: Annotated[
        str | None,
        typer.Option(metavar="T", help="Go through .npy files in chunks, along a size or axes: x:0,y:1."),
    ] = None,
) -> None:
    """Run a kernel and print its results."""
    from einc.runtime.structures import named_values
    from einc.values import save, shown

    _check_suffix(output, "-o", ".npz", *([".npy"] if stream else []))
    _check_suffix(picture, "--plot", ".png", ".svg", ".pdf")
    with diagnostics(), ExitStack() as files:
        if picture and not find_spec("matplotlib"):
            hint = "install it with `pip install 'einc[plot]'`"
            raise error(Diagnostic("unsupported", "`--plot` needs Matplotlib", help=hint))
        kernel, arguments = _kernel_and_arguments(file, call or [], mapped=bool(stream))
        if stream:
            from einc.streams.files import streamed_result

            result = files.enter_context(streamed_result(kernel, _over(stream), arguments, output))
        else:
            result = kernel(**arguments)
        if output and output.suffix.lower() == ".npz":
            save(result, output)
        for name, value in named_values(result):
            print(shown(name, value))
        if picture:
            from einc.formats.plots import plot

            plan = kernel.explain(**arguments)
            plot(plan.kernel, dict(named_values(result)), plan.results, picture)


@app.command()
def explain(file: File, call: Call = None, as_json: AsJson = False) -> None:
    """Show a kernel's plan. Without arguments, sizes stay symbolic."""
    with diagnostics():
        kernel, arguments = _with_sizes_alone(*_kernel_and_arguments(file, call or []))
        plan = kernel.explain(**arguments)
        print(plan.to_json() if as_json else plan)


@app.command()
def profile(file: File, call: Call = None, as_json: AsJson = False) -> None:
    """Run a kernel, and measure the time and memory of each definition."""
    with diagnostics():
        kernel, arguments = _kernel_and_arguments(file, call or [])
        measured = kernel.profile(**arguments)
        print(measured.to_json() if as_json else measured)


@app.command()
def graph(
    file: File,
    call: Call = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="OUT.svg", help="Also .png, .dot or .mmd. Without it, print DOT."
        ),
    ] = None,
    unroll: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Draw the first N steps, cell by cell.")
    ] = None,
    expand: Annotated[
        bool, typer.Option("--expand", help="Show what is inside the library's functions.")
    ] = False,
) -> None:
    """Draw a kernel's dependency graph. It needs no arguments."""
    from einc.graphs import SUFFIXES

    _check_suffix(output, "-o", *SUFFIXES)
    with diagnostics():
        kernel, arguments = _with_sizes_alone(*_kernel_and_arguments(file, call or []))
        drawn = kernel.graph(**arguments)
        drawn = drawn.unroll(unroll) if unroll else drawn
        drawn = drawn.expand() if expand else drawn
        if output:
            drawn.save(output)
        else:
            print(drawn.to_dot(), end="")


@app.command()
def export(
    file: File,
    to: Annotated[Literal["onnx", "torch", "keras"], typer.Option(help="The kind of model.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="PATH", help="A .onnx or a .py file.")],
    call: Call = None,
    weights: Annotated[
        Path | None, typer.Option(metavar="W.npz", help="Arguments to store as the model's parameters.")
    ] = None,
) -> None:
    """Write a model that runs without einc. It needs only the arguments that are known at compile time."""
    from einc.drafts import replacing
    from einc.exporting import exported
    from einc.values import read_arrays

    _check_suffix(output, "-o", ".onnx" if to == "onnx" else ".py")
    with diagnostics():
        kernel, arguments = _kernel_and_arguments(file, call or [])
        content = exported(kernel, to, arguments, read_arrays(weights) if weights else {})
        with replacing(output) as draft:
            draft.write_bytes(content)
        print(f"exported {output}")


def main() -> None:
    # Most of what a command allocates lasts to its end, so frequent collections only search it again.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    app(prog_name="einc")


def _check_suffix(path: Path | None, option: str, *suffixes: str) -> None:
    if path and path.suffix.lower() not in suffixes:
        raise typer.BadParameter(f"`{path}` must end with {' or '.join(suffixes)}", param_hint=option)


def _over(text: str) -> str | dict[str, int]:
    pairs = [part.partition(":") for part in text.split(",")]
    try:
        return {name.strip(): int(axis) for name, _, axis in pairs} if ":" in text else text
    except ValueError:
        raise typer.BadParameter(
            f"`{text}` is neither a size nor like x:0,y:1", param_hint="--stream"
        ) from None


def _kernel_and_arguments(
    file: Path, words: list[str], mapped: bool = False
) -> tuple["Kernel", dict[str, object]]:
    from einc.runtime.structures import with_tuples
    from einc.values import parse_value

    name = words[0] if words and "=" not in words[0] else None
    arguments: dict[str, object] = {}
    for word in words[name is not None :]:
        parameter, equals, text = word.partition("=")
        if not (parameter and equals and text):
            raise typer.BadParameter(f"`{word}` is not of the form name=value")
        if parameter in arguments:
            raise typer.BadParameter(f"`{parameter}` is given twice")
        try:
            arguments[parameter] = parse_value(text, mapped)
        except ValueError as cause:
            raise typer.BadParameter(f"`{parameter}` is not a JSON list: {cause}") from None
    return _chosen_kernel(file, name), with_tuples(arguments)


def _with_sizes_alone(kernel: "Kernel", arguments: dict[str, object]) -> tuple["Kernel", dict[str, object]]:
    """Integers that are too few for a call fix the sizes of those names, so that no data is needed."""
    sizes = {name: value for name, value in arguments.items() if type(value) is int}
    needed = {parameter.name for parameter in kernel.declaration.parameters if parameter.default is None}
    if sizes and len(sizes) == len(arguments) and not needed <= arguments.keys():
        return kernel.options(sizes=sizes), {}
    return kernel, arguments


def _chosen_kernel(file: Path, name: str | None) -> "Kernel":
    """The kernel of that name; failing a name, `main` or the only one."""
    kernels: dict[str, Kernel] = vars(einc.load(file))
    if not kernels:
        raise error(Diagnostic("unknown-name", f"`{file}` has no `pub fn` and no top-level statements"))
    if (name or "main") in kernels:
        return kernels[name or "main"]
    if name is None and len(set(kernels.values())) == 1:
        return next(iter(kernels.values()))
    problem = f"`{file}` has no kernel `{name}`" if name else f"name a kernel of `{file}`"
    raise typer.BadParameter(f"{problem}; it has {', '.join(kernels)}")
