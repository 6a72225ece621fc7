"""Looks in nvcc's PTX for the fault that src/cuda/grid_constant.cuh guards against.

A kernel fails if it shows the fault's effect, which is a struct that has become a copy of a kernel
parameter, or its cause, which is a read of the start of a __grid_constant__ parameter. PTX shows a
parameter to be one only where its address is taken, so CI also searches the sources.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

KERNEL = re.compile(r"\.entry (\w+)\((.*?)\)(.*?)^}", re.DOTALL | re.MULTILINE)
INSTRUCTION = re.compile(r"^\s*(?:@!?%\w+\s+)?([a-z][\w.:]*)\s+([^;]*);", re.MULTILINE)
ADDRESS = re.compile(r"\[([%\w]+)(?:\+(-?\d+))?\]")


class Place(NamedTuple):
    """A byte of one of the kernel's parameters."""

    parameter: int
    offset: int

    def moved(self, distance: int) -> "Place":
        return Place(self.parameter, self.offset + distance)


def transfers(opcode: str, operands: str) -> Iterator[tuple[str, str, int]]:
    """Each value of a load or store, with its address as a base and an offset."""
    address = ADDRESS.search(operands)
    if not address:
        return
    size = int(re.findall(r"\d+", opcode)[-1]) // 8
    for number, value in enumerate(re.findall(r"[%\w]+", ADDRESS.sub("", operands))):
        yield value, address[1], int(address[2] or 0) + number * size


class Kernel:
    """Follows the parameters through a kernel's instructions, in the order of the text."""

    def __init__(self, parameters: str, body: str) -> None:
        names = re.findall(r"\w+_param_\d+", parameters)
        self.points_to = {name: Place(number, 0) for number, name in enumerate(names)}
        self.loaded_from: dict[str, Place] = {}
        self.read: set[Place] = set()
        # PTX does not mark __grid_constant__, but no other parameter gets a generic address.
        self.in_place: set[int] = set()
        # For each member of the next call's arguments: where its struct starts, were it a copy.
        self.origins: dict[str, list[Place | None]] = {}
        self.copies: set[Place] = set()
        for opcode, operands in INSTRUCTION.findall(body):
            if opcode.startswith("ld."):
                self.load(opcode, operands)
            elif opcode.startswith("st.param"):
                self.pass_argument(opcode, operands)
            elif opcode.startswith("call"):
                self.call()
            elif operands.startswith("%"):
                self.compute(opcode, *re.split(r",\s*", operands))

    def forget(self, register: str) -> None:
        self.points_to.pop(register, None)
        self.loaded_from.pop(register, None)

    def load(self, opcode: str, operands: str) -> None:
        for register, base, offset in transfers(opcode, operands):
            start = self.points_to.get(base)
            self.forget(register)
            if start:
                self.loaded_from[register] = start.moved(offset)
                self.read.add(start.moved(offset))

    def pass_argument(self, opcode: str, operands: str) -> None:
        for value, argument, offset in transfers(opcode, operands):
            source = self.loaded_from.get(value)
            self.origins.setdefault(argument, []).append(source and source.moved(-offset))

    def call(self) -> None:
        for first, *others in self.origins.values():
            if first and set(others) == {first}:
                self.copies.add(first)
        self.origins.clear()

    def compute(self, opcode: str, result: str, *sources: str) -> None:
        place = self.points_to.get(sources[0]) if sources else None
        self.forget(result)
        if not place:
            return
        if opcode.startswith("cvta.param"):
            self.in_place.add(place.parameter)
        if opcode.startswith(("mov.", "cvta.")):
            self.points_to[result] = place
        elif opcode.startswith("add.") and re.fullmatch(r"-?\d+", sources[1]):
            self.points_to[result] = place.moved(int(sources[1]))

    def faults(self) -> Iterator[str]:
        for parameter, offset in sorted(self.copies):
            yield f"passes on a struct that is a copy of parameter {parameter} from byte {offset}"
        for parameter in sorted(self.in_place):
            if Place(parameter, 0) in self.read:
                yield f"reads the start of parameter {parameter}, which lacks GRID_CONSTANT"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="of a build made with nvcc's --keep")
    directory = parser.parse_args().directory
    faults, kernels, in_place = [], 0, 0
    for path in sorted(directory.rglob("*.ptx")):
        if "CMakeFiles" in path.relative_to(directory).parts:  # CMake's trials of the compiler.
            continue
        text = path.read_text()
        if re.search(r"^\.target .*\bdebug\b", text, re.MULTILINE):
            faults.append(f"{path.name}: was compiled with -G, which hides the optimizer's faults")
        for name, parameters, body in KERNEL.findall(text):
            kernel = Kernel(parameters, body)
            faults += [f"{path.name}: {name} {fault}" for fault in kernel.faults()]
            kernels += 1
            in_place += len(kernel.in_place)
    if not in_place:
        faults.append(f"{directory} has no PTX in which a __grid_constant__ parameter can be seen")
    if faults:
        sys.exit("\n".join(faults))
    print(f"PTX: no fault in {kernels} kernels, with {in_place} parameters used in place")


if __name__ == "__main__":
    main()
