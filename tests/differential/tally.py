"""What a run has tried, found and reached. Runs add up through a log, which has a line of JSON for each."""

import json
from collections import Counter
from dataclasses import dataclass, field

from tests.differential.reach import SCHEDULES


@dataclass
class Tally:
    """Of one check."""

    programs: int = 0
    reached: Counter = field(default_factory=Counter)
    failed: Counter = field(default_factory=Counter)


def append(log, seeds, tallies):
    entry = {"seeds": [seeds.start, seeds.stop], "checks": {name: vars(t) for name, t in tallies.items()}}
    with log.open("a") as file:
        print(json.dumps(entry), file=file)


def totals(log):
    tallies = {}
    for line in log.read_text().splitlines():
        for name, part in json.loads(line)["checks"].items():
            total = tallies.setdefault(name, Tally())
            total.programs += part["programs"]
            total.reached.update(part["reached"])
            total.failed.update(part["failed"])
    return tallies


def lines(tallies):
    for name, tally in tallies.items():
        yield f"{name}: {tally.programs} programs, {tally.failed.total()} failed"
        yield from (f"{count:8}  failed, {kind}" for kind, count in tally.failed.most_common())
        expected = SCHEDULES if name == "values" and tally.reached else ()
        for kind in dict.fromkeys((*expected, *sorted(tally.reached))):
            yield f"{tally.reached[kind]:8}  {tally.reached[kind] / tally.programs:6.1%}  reached {kind}"
