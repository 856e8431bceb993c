"""Give a recurrence a working copy of each family that must also be stored whole.

    h[t] = f(h[t - 1])      ->      near[t] = f(near[t - 1]); h[t] = near[t]

The steps then read registers or shared memory, and never wait for what they have sent to device memory.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from einc.compiler.cuda.drafts import Site
from einc.compiler.cuda.serial import lanes_of, with_storage
from einc.compiler.ir.expressions import Expr, Read, index
from einc.compiler.ir.plan import Compute, Step, computes
from einc.compiler.ir.traversal import reads, rewrite


def with_working_copies(site: Site, step: Step) -> tuple[Site, Step]:
    members, families = list(computes(step)), site.context.program.families
    if any(families[compute.family].settling for compute in members):
        return site, step
    read = {cell.array for cell in reads(*(compute.body for compute in members))}
    names = [
        name
        for name in site.context.written
        if name in site.whole
        and name in read
        and families[name].indices
        and sum(compute.family == name for compute in members) == len(families[name].equations)
    ]
    if not names:
        return site, step
    near, copied = _copied(site, step, names)
    kept = with_storage(near.context, lanes_of(near.context, copied))[1]
    return _copied(site, step, [name for name in names if kept[_near(name)].window is not None])


def _near(name: str) -> str:
    return f"{name}#near"


def _copied(site: Site, step: Step, names: Collection[str]) -> tuple[Site, Step]:
    context, families = site.context, site.context.program.families
    copies = {_near(name): replace(families[name], name=_near(name), sampling=None) for name in names}
    context = replace(
        context,
        program=replace(context.program, families={**families, **copies}),
        indices={**context.indices, **{_near(name): context.indices[name] for name in names}},
        internal=context.internal.union(copies),
    )

    def nearer(node: Expr) -> Expr:
        return (
            replace(node, array=_near(node.array)) if isinstance(node, Read) and node.array in names else node
        )

    def steps(body: Sequence[Step]) -> Iterator[Step]:
        for inner in body:
            if not isinstance(inner, Compute):
                yield replace(inner, body=tuple(steps(inner.body)))
            elif inner.family in names:
                yield replace(inner, family=_near(inner.family), body=rewrite(inner.body, nearer))
                yield replace(
                    inner, body=Read(_near(inner.family), tuple(map(index, inner.indices)), inner.body.dtype)
                )
            else:
                yield replace(inner, body=rewrite(inner.body, nearer))

    return replace(site, context=context), next(steps([step]))
