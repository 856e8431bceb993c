"""Which of the axes that Dask has cut can stay cut, and how."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from einc.compiler.ir.expressions import Affine
from einc.runtime.errors import EincError
from einc.runtime.transforms import Streamed
from einc.streams.forms import form_of, inputs_behind, state_shapes
from einc.streams.wholes import Whole


@dataclass(frozen=True)
class Cut:
    """Axes of the inputs that are cut alike, by number, and the input that counts their length.

    `results` has the axis of each result, or None, and `pieces` its length in each chunk. Without a `request`
    the kernel itself runs on each chunk. Where the stream `carries` a state, the chunks run in order.
    """

    chunks: tuple[int, ...]
    axes: Mapping[int, int]
    counter: int | None
    results: tuple[int | None, ...]
    pieces: tuple[list[int] | None, ...]
    request: Streamed | None
    carries: bool


def cuts(whole: Whole, chunks: Mapping[int, tuple[tuple[int, ...], ...]]) -> list[Cut]:
    """`chunks` are those of the inputs that have any. At most one cut has a request, and it comes last."""
    lengths: dict[Affine, tuple[int, int, tuple[int, ...]]] = {}
    for number, own in chunks.items():
        for axis, (length, parts) in enumerate(zip(whole.program.inputs[number].shape, own, strict=True)):
            if len(full := tuple(filter(None, parts))) > len(lengths.get(length, (0, 0, (1,)))[2]):
                lengths[length] = number, axis, full
    if whole.program.prints or any(None in shape for shape in whole.shapes):
        return []
    found: list[Cut] = []
    for place in sorted(lengths.values(), key=lambda place: -len(place[2])):
        cut = next(filter(None, (_cut(whole, request, *place) for request in _requests(whole, *place))), None)
        if cut and all(_can_go_with(cut, other) for other in found):
            found.append(cut)
    return sorted(found, key=lambda cut: cut.request is not None)


def _requests(whole: Whole, number: int, axis: int, chunks: tuple[int, ...]) -> Iterator[Streamed]:
    """An integer argument may be what the ranges go by, as `T` often is in `main`."""
    for other in sorted(whole.small):
        given = whole.program.inputs[other]
        if given.dtype == "i64" and not given.shape and whole.call.inputs[other].on_host() == sum(chunks):
            yield Streamed(given.origin.name)
    yield Streamed(None, ((number, axis),))


def _cut(whole: Whole, request: Streamed, number: int, axis: int, chunks: tuple[int, ...]) -> Cut | None:
    try:
        form = form_of(whole.call.code, request)
        if not form.sure or form.axes.get(number) != axis or whole.length(request) != sum(chunks):
            return None
    except EincError:
        return None
    extents = [length for given in form.state_inputs for length in given.shape]
    if not inputs_behind(form.program, extents) <= whole.small:
        return None
    # A state as long as the sequence would only copy it again for each chunk.
    shapes = state_shapes(form, whole.call.inputs)
    if any(shape[along] >= sum(chunks) for (_, along), shape in zip(form.state, shapes, strict=True)):
        return None
    pieces = whole.piece_lengths(request, chunks)
    if pieces is None:
        return None
    results = tuple(form.pieces[output] for output in whole.outputs)
    cut = Cut(chunks, form.axes, form.counter, results, tuple(pieces), request, bool(form.state))
    is_plain = form.independent and all(whole.accepts(request, length) for length in set(chunks))
    return replace(cut, request=None) if is_plain else cut


def _can_go_with(a: Cut, b: Cut) -> bool:
    results = zip(a.results, b.results, strict=True)
    return (
        not (a.request and b.request)
        and set(a.axes.items()).isdisjoint(b.axes.items())
        and (a.counter is None or a.counter != b.counter)
        and all(first is None or first != second for first, second in results)
    )
