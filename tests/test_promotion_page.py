"""The defaults that docs/promotion.md gives for each method are those of its recipe."""

import re

import pytest

import sparring
from tests.support import ROOT

ROWS = re.findall(
    r"^\| (`.*`) \| .* \| `(\w+)` \| (\d+) \| (\d+) \| (\d+) \|$",
    (ROOT / "docs/promotion.md").read_text(),
    re.MULTILINE,
)
STATED = {name: rest for names, *rest in ROWS for name in re.findall(r"\w+", names)}
POLE = {"env": {"id": "CartPole-v1"}}
REQUIRED = {
    "ppo": POLE,
    "sac": POLE,
    "memory": POLE,
    "metagradient": {"env": {"name": "snake"}},
    "plasticity": {"env": {"name": "match-to-sample"}},
    "goal": {"env": {"name": "tabletop"}},
    "external": {"train": {"command": ["true"]}, "evaluate": {"command": ["true"]}},
    "selfplay": {},
}


@pytest.mark.parametrize("method", REQUIRED)
def test_the_table_has_the_methods_defaults(method):
    evaluate = sparring.load_recipe({"name": "a", "method": method} | REQUIRED[method]).evaluate
    kind = evaluate.gate_kind(evaluate.judging) if evaluate.judging else "paired"
    numbers = evaluate.pairs, evaluate.gate_pairs(), evaluate.gate.batch
    assert STATED[method] == [kind, *map(str, numbers)]
