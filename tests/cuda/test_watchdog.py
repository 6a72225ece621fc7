"""The watchdog of `make gpu-check`. The argument is stuck.cu, built for the harness."""

import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
WATCHDOG = HERE.parents[1] / "bench/gpu/watchdog.py"
STUCK_PROGRAM = sys.argv.pop(1)
# Seconds, with room for a busy machine to keep a live program waiting.
PATIENCE = 4


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


class Watchdog(unittest.TestCase):
    def setUp(self):
        self.tools = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.log = self.tools / "log"

    def watch(self, patience, *command):
        """Only `tools` is on the PATH, so that each test chooses the debugger."""
        command = [sys.executable, WATCHDOG, str(patience), self.log, *command]
        result = subprocess.run(
            command, capture_output=True, text=True, timeout=120, env={"PATH": str(self.tools)}
        )
        return result.returncode, result.stdout + result.stderr

    def test_prints_the_stuck_kernel_and_its_line(self):
        (self.tools / "gdb").symlink_to(shutil.which("gdb"))
        status, report = self.watch(PATIENCE, STUCK_PROGRAM)
        lines = (HERE / "stuck.cu").read_text().splitlines()
        loop = next(number for number, line in enumerate(lines, 1) if "while" in line)
        self.assertEqual(status, 124)
        self.assertIn("launching", report)
        self.assertRegex(report, rf"stuck_kernel.* at \S*stuck\.cu:{loop}\b")

    def test_picks_and_ends_the_program_under_a_wrapper_with_no_debugger(self):
        wrapper = ["/bin/sh", "-c", '"$0" & echo started $!; wait', STUCK_PROGRAM]
        status, report = self.watch(PATIENCE, *wrapper)
        pid = re.search(r"started (\d+)", report)[1]
        self.assertEqual(status, 124)
        self.assertIn(f"Process {pid} stands at:\nneither cuda-gdb nor gdb", report)
        self.assertFalse(is_running(pid))

    def test_keeps_the_input_of_cuda_gdb_open_and_silent(self):
        debugger = self.tools / "cuda-gdb"
        debugger.write_text("#!/bin/bash\nread -t 0 && echo input ended || echo attached\n")
        debugger.chmod(0o755)
        self.assertIn("stands at:\nattached", self.watch(0.1, STUCK_PROGRAM)[1])

    def test_leaves_a_slow_but_live_program_alone(self):
        lines = [str(number) for number in range(4 * PATIENCE + 2)]
        slow = f"for i in {' '.join(lines)}; do echo $i; /bin/sleep 0.25; done; exit 3"
        self.assertEqual(self.watch(PATIENCE, "/bin/sh", "-c", slow), (3, ""))
        self.assertEqual(self.log.read_text().split(), lines)

    def test_reports_a_signal_and_a_missing_program(self):
        self.assertEqual(self.watch(60, "/bin/sh", "-c", "kill -9 $$"), (137, ""))
        status, report = self.watch(60, "missing")
        self.assertEqual(status, 1)
        self.assertIn("cannot run", report)


if __name__ == "__main__":
    unittest.main()
