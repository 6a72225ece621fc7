"""check_ptx.py must refuse each thing that it looks for, in PTX that this nvcc makes."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent

KERNELS = """
#include "cuda/grid_constant.cuh"
struct Site { unsigned dims; long number; };
struct Table { unsigned dims; long strides[8]; };
__device__ __noinline__ long find(const Table &table, Site site) {
    return table.strides[site.number % site.dims];
}
extern "C" __global__ void sound(GRID_CONSTANT(Table) table, long *out) {
    *out = find(table.value, Site{table.value.dims, threadIdx.x});
}
#ifdef FAULTS
extern "C" __global__ void unpadded(const __grid_constant__ Table table, long *out) {
    *out = find(table, Site{table.dims, threadIdx.x});
}
// What the fault makes of `sound`, written out so that any compiler makes it.
extern "C" __global__ void copied(GRID_CONSTANT(Table) table, long *out) {
    *out = find(table.value, Site{table.value.dims, table.value.strides[0]});
}
#endif
"""


class CheckPtx(unittest.TestCase):
    def setUp(self):
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def compile(self, *flags):
        (self.directory / "kernels.cu").write_text(KERNELS)
        command = ["nvcc", "-arch=compute_80", "-ptx", f"-I{HERE.parents[1]}/src", "kernels.cu"]
        subprocess.run([*command, *flags], cwd=self.directory, check=True)

    def complaints(self):
        command = [sys.executable, HERE / "check_ptx.py", self.directory]
        result = subprocess.run(command, capture_output=True, text=True)
        self.assertEqual(result.returncode, 1)
        return result.stderr

    def test_names_the_faulty_kernels_only(self):
        self.compile("-DFAULTS")
        complaints = self.complaints()
        self.assertIn("unpadded reads the start of parameter 0", complaints)
        self.assertIn("copied passes on a struct that is a copy of parameter 0", complaints)
        self.assertNotIn("sound", complaints)

    def test_refuses_a_debug_build(self):
        self.compile("-G")
        self.assertIn("compiled with -G", self.complaints())

    def test_refuses_to_pass_on_nothing(self):
        self.assertIn("has no PTX", self.complaints())


if __name__ == "__main__":
    unittest.main()
