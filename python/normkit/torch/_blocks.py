"""Names that version 0.1.0 wrote into pickles of fused residual blocks, which now run unfused."""

from ._override import Override


class FusingBlock(Override):
    pass


class Plan:
    pass


class Step:
    pass
