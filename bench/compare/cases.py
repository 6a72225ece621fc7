"""The tables of cases."""

import csv
import math
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parent.parent
ELEMENT_BYTES = {"f64": 8, "f32": 4, "f16": 2, "bf16": 2}


@dataclass(frozen=True)
class Case:
    """One row, under the table's own headings."""

    name: str
    op: str
    phase: str
    shape: str
    layout: str
    groups: str
    dtype: str
    act: str
    model: str

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(map(int, self.shape.split("x")))

    @property
    def bytes(self) -> int:
        """The size of x."""
        return math.prod(self.extents) * ELEMENT_BYTES[self.dtype]

    @property
    def first_mvn_axis(self) -> int:
        return 1 if self.groups == "1" else 2


def read_cases(path: Path) -> list[Case]:
    with path.open(encoding="utf-8-sig", newline="") as table:
        return [Case(**row) for row in csv.DictReader(table, delimiter="\t")]
