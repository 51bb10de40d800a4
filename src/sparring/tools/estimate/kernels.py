"""Reads the text of a program that XLA has compiled for a GPU, and adds up what one chip does."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from sparring.tools.estimate import cards

_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", re.M | re.S)
_INSTRUCTION = re.compile(r"^\s+(ROOT )?%(\S+) = (.*?) ([a-z][a-z-]*)\((.*?)\)(.*)$", re.M)
_ARRAY = re.compile(r"\b(pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_NAME = re.compile(r"%([^\s,)}]+)")
_COLLECTIVE = re.compile("all-|collective-|reduce-scatter|ragged-all-")
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"}
_SLICING = {"slice", "dynamic-slice", "gather"}
_IN_PLACE = {"dynamic-update-slice": 1, "scatter": -1}
"""These write one of their operands into the first, and leave the rest of it alone."""

Totals = defaultdict[str, float]
"""`seconds`, `operations`, `bytes`, `kernels`, `collectives`, `convolutions` and `fused`."""


@dataclass(frozen=True)
class _Instruction:
    name: str
    types: str
    opcode: str
    operands: list[str]
    attributes: str

    @cached_property
    def arrays(self) -> list[tuple[str, int, list[int]]]:
        """The type, the bits of an element and the shape of each array that it gives."""
        found = _ARRAY.findall(self.types)
        return [(dtype, int(bits or 8), _numbers(shape)) for dtype, bits, shape in found]

    @property
    def shape(self) -> list[int]:
        return self.arrays[0][2]

    @property
    def bytes(self) -> int:
        return sum(bits * math.prod(shape) for _, bits, shape in self.arrays) // 8

    def attribute(self, pattern: str) -> str:
        found = re.search(pattern, self.attributes)
        return found[1] if found else ""


class _Computation(dict[str, _Instruction]):
    def __init__(self, text: str) -> None:
        self._users = defaultdict(list)
        for root, name, types, opcode, operands, attributes in _INSTRUCTION.findall(text):
            self[name] = each = _Instruction(
                name, types, opcode, _NAME.findall(operands), attributes
            )
            for operand in each.operands:
                self._users[operand].append(each)
            if root:
                self.root = each

    def read(self, array: _Instruction) -> int:
        """The bytes of an array that its users look at."""
        wanted = (self.read_by(user, array) for user in self._users[array.name])
        return min(array.bytes, sum(wanted))

    def read_by(self, user: _Instruction, array: _Instruction) -> int:
        if user.opcode == "bitcast" and user is not self.root:
            return self.read(user)
        if user.operands[0] != array.name:
            return array.bytes
        return (
            user.bytes if user.opcode in _SLICING else array.bytes * (user.opcode not in _IN_PLACE)
        )

    def written(self, result: _Instruction) -> int:
        if result.opcode in ("tuple", "bitcast"):
            return sum(self.written(self[name]) for name in result.operands)
        if result.opcode in _IN_PLACE:
            return self[result.operands[_IN_PLACE[result.opcode]]].bytes
        return result.bytes

    def operations(self, each: _Instruction) -> int:
        """Of a product or a convolution. All else is taken to wait for memory alone."""
        given = [self[name] for name in each.operands]
        if labels := each.attribute(r"dim_labels=\w+_(\w+)->"):
            output, kernel = each, given[1]
            if "convBackwardInput" in each.attributes:
                output = given[0]
            elif "convBackwardFilter" in each.attributes:
                output, kernel = kernel, output
            depth = math.prod(kernel.shape) // kernel.shape[labels.index("o")]
            return 2 * math.prod(output.shape) * depth
        if axes := each.attribute(r'lhs_contracting_dim(?:s=\{|ensions":\[)([^}\]]*)'):
            return 2 * math.prod(each.shape) * math.prod(given[0].shape[n] for n in _numbers(axes))
        return 0


class Kernels:
    """A compiled program on a card. Its kernels are taken to run one after another."""

    def __init__(self, text: str, card: cards.Card, hosts: int) -> None:
        self._card, self._hosts = card, hosts
        self._computations = {
            "" if entry else name: _Computation(body)
            for entry, name, body in _COMPUTATION.findall(text)
        }

    def totals(self, turns: float = 1, name: str = "") -> Totals:
        """Of one call. A loop of unknown length has `turns` turns, or one if it is in another."""
        within, totals = self._computations[name], Totals(float)

        def add(part: Mapping[str, float], times: float = 1) -> None:
            for key, value in part.items():
                totals[key] += times * value

        for each in within.values():
            if each.opcode == "while":
                known = each.attribute(r'known_trip_count":\{"n":"(\d+)')
                for part in ("condition", "body"):
                    inner = each.attribute(rf"{part}=%([^\s,]+)")
                    add(self.totals(1, inner), float(known or turns))
            elif each.opcode in ("conditional", "call"):
                called = [n for n in _NAME.findall(each.attributes) if n in self._computations]
                branches = [self.totals(turns, branch) for branch in called]
                add(max(branches, key=lambda branch: branch["seconds"]))
            elif each.opcode not in _FREE and not each.opcode.endswith("-done"):
                add(self._kernel(each, within))
        return totals

    def _kernel(self, kernel: _Instruction, within: _Computation) -> dict[str, float]:
        card, steps = self._card, [kernel]
        if called := kernel.attribute(r"calls=%([^\s,]+)"):
            within = self._computations[called]
            steps = list(within.values())
            read = sum(within.read(each) for each in steps if each.opcode == "parameter")
            moved = read + within.written(within.root)
        else:
            read = sum(within.read_by(kernel, within[name]) for name in kernel.operands)
            moved = read + within.written(kernel)
        if any(_COLLECTIVE.match(each.opcode) for each in steps):
            sending = moved / card.link_bytes_per_second(self._hosts)
            return {"collectives": 1, "seconds": cards.COLLECTIVE_SECONDS + sending}
        operations, seconds = 0, moved / (cards.SHARE_OF_BANDWIDTH * card.bandwidth * 1e9)
        for each in steps:
            if count := within.operations(each):
                operations += count
                seconds += count / card.operations_per_second(within[each.operands[0]].arrays[0][0])
        target = kernel.attribute(r'custom_call_target="([^"]+)')
        return {
            "seconds": max(seconds, cards.KERNEL_SECONDS),
            "operations": operations,
            "bytes": moved,
            "kernels": 1,
            "convolutions": target.startswith("__cudnn$conv"),
            "fused": target == "__cudnn$convBiasActivationForward",
        }


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]
