"""A program that is small enough to add up by hand."""

import pytest

from sparring.tools.estimate.cards import find_card
from sparring.tools.estimate.kernels import Kernels

PROGRAM = """
%put (all: f32[64,1000], row: f32[1,1000], at: s32[]) -> f32[64,1000] {
  %all = f32[64,1000]{1,0} parameter(0)
  %row = f32[1,1000]{1,0} parameter(1)
  %at = s32[] parameter(2)
  ROOT %put.1 = f32[64,1000]{1,0} dynamic-update-slice(%all, %row, %at, %at)
}

%test (flag: pred[]) -> pred[] {
  ROOT %flag = pred[] parameter(0)
}

%multiply (x: bf16[4096,8192]) -> bf16[4096,4096] {
  %x = bf16[4096,8192]{1,0} parameter(0)
  ROOT %y = bf16[4096,4096]{1,0} custom-call(%x, %x), custom_call_target="__cublas$gemm", \
backend_config={"lhs_contracting_dimensions":["1"]}
}

%store (a: f32[64,1000], b: f32[1,1000], c: s32[]) -> f32[64,1000] {
  %a = f32[64,1000]{1,0} parameter(0)
  %b = f32[1,1000]{1,0} parameter(1)
  %c = s32[] parameter(2)
  ROOT %d = f32[64,1000]{1,0} fusion(%a, %b, %c), kind=kLoop, calls=%put
}

ENTRY %main (p: f32[1000000]) -> f32[1000000] {
  %p = f32[1000000]{0} parameter(0)
  %ten = () while(%p), condition=%test, body=%multiply, \
backend_config={"known_trip_count":{"n":"10"}}
  %some = () while(%p), condition=%test, body=%store
  %either = () conditional(%p), branch_computations={%store, %multiply}
  %start = f32[1000000]{0} all-reduce-start(%p), to_apply=%test
  ROOT %done = f32[1000000]{0} all-reduce-done(%start)
}
"""


@pytest.mark.parametrize(("hosts", "link"), [(1, 450e9), (2, 12.5e9)])
def test_loops_multiply_and_the_slower_branch_counts(hosts, link):
    totals = Kernels(PROGRAM, find_card("nvidia-h100", ""), hosts).totals(turns=5)
    operations, moved = 2 * 4096 * 4096 * 8192, 2 * (2 * 4096 * 8192 + 4096 * 4096)
    product = operations / (0.6 * 989e12) + moved / (0.85 * 3350e9)
    assert (totals["kernels"], totals["collectives"]) == (10 + 5 + 1, 1)
    assert totals["operations"] == 11 * operations
    assert totals["bytes"] == 11 * moved + 5 * (4000 + 4 + 4000)
    assert totals["seconds"] == pytest.approx(11 * product + 5 * 3e-6 + 20e-6 + 2 * 4e6 / link)
