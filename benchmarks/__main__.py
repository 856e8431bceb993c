"""`python -m benchmarks [NAMES...]`: the race. It exits with 1 when a contender is wrong or cannot run."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, TypeVar

import typer

import einc
from benchmarks import machine, report
from benchmarks.race import Result, race
from benchmarks.rows import ROWS, Row
from benchmarks.variants import variants

_Measured = TypeVar("_Measured")

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def main(
    names: Annotated[list[str] | None, typer.Argument(help="Rows to run; all by default.")] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Turns for each contender; its best call counts.")] = 5,
    with_variants: Annotated[
        bool, typer.Option("--variants", help="Also odd sizes, ten times larger, f64 and another spelling.")
    ] = False,
    saved: Annotated[Path | None, typer.Option("--json", help="Save the figures here.")] = None,
    chart: Annotated[Path | None, typer.Option(help="Draw the ratios in this SVG file.")] = None,
) -> None:
    """Race einc against its peers, and check every answer."""
    rows = _chosen(names) if names else ROWS
    for path in (saved, chart):
        if path and not path.parent.is_dir():
            raise typer.BadParameter(f"there is no folder {path.parent}")

    processor, peaks = machine.processor(), [machine.peak_operations(rounds)]

    def raced_row(row: Row) -> Result:
        # A shared machine may be slow for a while, so the peak is the best seen so far.
        peaks.append(machine.peak_operations(1))
        return race(row, max(peaks), rounds)

    results, peak = list(_each(rows, raced_row)), max(peaks)
    print(f"{processor}; peak {peak / 1e9:.0f} GFLOP/s in f32\n")
    print(report.race_table(results))
    groups = list(_each(rows if with_variants else (), lambda row: variants(row, rounds)))
    forms = [variant for group in groups for variant in group]
    if with_variants:
        print(f"\n{report.variant_table(forms)}")

    if saved:
        raced = [asdict(result) | {"ratio": result.ratio} for result in results]
        figures = {"processor": processor, "peak": peak, "rows": raced, "variants": list(map(asdict, forms))}
        saved.write_text(json.dumps(figures, indent=2) + "\n", encoding="utf-8")
    if chart and results:
        chart.write_text(report.chart(results, processor), encoding="utf-8")

    all_ran = len(results) == len(rows) and (not with_variants or len(groups) == len(rows))
    all_right = not any(result.wrong for result in results) and all(form.right for form in forms)
    raise typer.Exit(0 if all_ran and all_right else 1)


def _chosen(names: list[str]) -> list[Row]:
    rows = {row.name: row for row in ROWS}
    if unknown := [name for name in names if name not in rows]:
        raise typer.BadParameter(f"there is no row `{unknown[0]}`; choose from {', '.join(rows)}")
    return [rows[name] for name in names]


def _each(rows: Sequence[Row], measure: Callable[[Row], _Measured]) -> Iterator[_Measured]:
    """The measurement of each row that can run. One that cannot is reported, and the rest go on."""
    for row in rows:
        typer.echo(f"{row.name}...", err=True)
        try:
            yield measure(row)
        except einc.EincError as error:
            typer.echo(str(error), err=True)
        except ModuleNotFoundError as missing:
            typer.echo(f"{missing}: install the peers with `pip install '.[bench]'`", err=True)


if __name__ == "__main__":
    app()
