"""The tables of cases."""

import csv
import math
from dataclasses import astuple, dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parent.parent
ELEMENT_BYTES = {"f64": 8, "f32": 4, "f16": 2, "bf16": 2, "s8": 1, "u8": 1, "bool": 1}
REAL_LOOKING = {"offset", "after_relu", "padded"}


@dataclass(frozen=True)
class Case:
    """One row, under the table's own headings, and the name of that table."""

    name: str
    op: str
    phase: str
    shape: str
    layout: str
    groups: str
    dtype: str
    act: str
    model: str
    options: str = "-"
    table: str = ""

    @property
    def row(self) -> bytes:
        """As native/case.c reads it."""
        return "\t".join(astuple(self)).encode()

    @property
    def option_set(self) -> set[str]:
        return set(self.options.replace(",", " ").split()) - {"-"}

    @property
    def is_quantized(self) -> bool:
        return self.dtype in ("s8", "u8")

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(map(int, self.shape.split("x")))

    @property
    def bytes(self) -> int:
        """The size of x."""
        return math.prod(self.extents) * ELEMENT_BYTES[self.dtype]

    @property
    def reread_bytes(self) -> int:
        """How much of x is walked to measure a group, before its output can be written."""
        if self.phase == "infer":
            return 0
        samples, channels, *space = self.extents
        interleaved = self.layout == "nhwc" or not space
        if self.op in ("layer", "rms"):
            return channels * ELEMENT_BYTES[self.dtype]
        if self.op == "batch":
            return self.bytes // (1 if interleaved else channels)
        whole = self.op == "group" or (self.op == "mvn" and self.groups == "1")
        runs = int(self.groups) if whole else channels
        return self.bytes // samples // (1 if interleaved else runs)

    @property
    def first_mvn_axis(self) -> int:
        return 1 if self.groups == "1" else 2


def read_cases(path: Path) -> list[Case]:
    with path.open(encoding="utf-8-sig", newline="") as table:
        rows = csv.DictReader(table, delimiter="\t", restval="-")
        return [Case(**row, table=path.name) for row in rows]
