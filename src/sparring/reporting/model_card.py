"""The README of an exported policy."""

import json
from typing import Any

from sparring.reporting.markdown import escape, table
from sparring.reporting.units import first_few

_EXAMPLE = """\
from pathlib import Path

import jax
import numpy as np
from safetensors.flax import load_file

folder = Path(".")
policy = jax.jit(jax.export.deserialize((folder / "policy.jaxexport").read_bytes()).call)
params = load_file(folder / "params.safetensors")
first_carry = load_file(folder / "carry.safetensors")

batch = 2
carry = {{name: array.repeat(batch, axis=0) for name, array in first_carry.items()}}
# A stand-in with the right shapes: put your own observations here.
observation = {observation}
key = np.array([0, 1], "uint32")

action, carry = policy(params, carry, observation, key)
print(action)
"""

_CARD = """\
# {reference}

{description}

A policy of {parameters:,} parameters, trained by Sparring's method {method}. When it was exported,
it was {standing} of its line.

## Scores

{scores}

## Observations and actions

{meaning}

{arrays}

## Use

It needs no Sparring: `pip install "jax>={jax}" flatbuffers safetensors`, then run this in the
export's folder. The policy is lowered for {platforms}, and takes any batch size.

```python
{example}```

Pass the returned `carry` to the next call, and start each episode from `first_carry`. `key` is any
two 32-bit words; give each call new ones.
{onnx}
## Lineage

{lineage}

## Files

| file | holds |
| --- | --- |
| `params.safetensors` | The weights. |
| `carry.safetensors` | One agent's memory at the start of an episode; empty if it has none. |
| `policy.jaxexport` | The policy as StableHLO, serialised by `jax.export`. |
| `policy.mlir` | The same module as text. |
| `policy.json` | The facts on this page, and the recipe. |
"""

_ONNX = """
## ONNX

`policy.onnx` (opset {opset}) has the weights inside, and takes any batch size. It computes in
float32 and makes no random choice: `action` is the likeliest one, even if the scores are of sampled
actions. On random observations, onnxruntime {onnxruntime}
and JAX differed by {difference:.1g} at most.
{note}
{arrays}

```python
import numpy as np
import onnxruntime
from safetensors.numpy import load_file

session = onnxruntime.InferenceSession("policy.onnx")
names = [output.name for output in session.get_outputs()]

batch = 2
first_carry = load_file("carry.safetensors")
carry = {{name: array.repeat(batch, axis=0) for name, array in first_carry.items()}}
observation = {observation}

outputs = dict(zip(names, session.run(names, observation | carry)))
carry = {{name: outputs["next_" + name] for name in carry}}
print(outputs["action"] if "action" in outputs else outputs)
```
"""


def model_card(facts: dict[str, Any], meaning: str, onnx_note: str = "") -> str:
    """`facts` is the export's `policy.json`; the others are the method's own Markdown."""
    scores = [(name, f"{score:.4g}") for name, score in facts["scores"].items()]
    lineage = {"params_sha256": facts["params_sha256"]} | facts["lineage"]
    arrays = [
        (f"{role}/{name}" if name else role, _shape(array), array["dtype"])
        for role in ("observation", "action")
        for name, array in _by_name(facts[role]).items()
    ]
    card = _CARD.format(
        reference="@".join(map(escape, facts["reference"].split("@"))),
        description=escape(facts["description"]),
        parameters=facts["parameters"],
        method=escape(facts["method"]),
        standing="the champion" if facts["champion"] else "not the champion",
        scores=_table(("score", "value"), scores) if scores else "It has not been evaluated.",
        meaning=meaning.strip(),
        arrays=_table(("array", "shape", "type"), arrays),
        jax=facts["jax"],
        platforms=", ".join(facts["platforms"]),
        example=_EXAMPLE.format(observation=_stand_in(facts["observation"])),
        onnx=_onnx(facts["onnx"], onnx_note) if "onnx" in facts else "",
        lineage=_table(("fact", "value"), [(k, _listed(v)) for k, v in lineage.items()]),
    )
    return card.replace("\n\n\n\n", "\n\n", 1)


def _onnx(facts: dict[str, Any], note: str) -> str:
    arrays = [
        (role[:-1], name, _shape(array), array["dtype"])
        for role in ("inputs", "outputs")
        for name, array in facts[role].items()
    ]
    seen = {name: a for name, a in facts["inputs"].items() if name.startswith("observation")}
    listed = _table(("role", "name", "shape", "type"), arrays)
    return _ONNX.format(
        **facts, note=note and f"\n{note}\n", arrays=listed, observation=_stand_in(seen)
    )


def _by_name(signature: dict[str, Any]) -> dict[str, Any]:
    return {"": signature} if isinstance(signature.get("dtype"), str) else signature


def _shape(array: dict[str, Any]) -> str:
    return f"({', '.join(map(str, ['batch', *array['shape']]))}{'' if array['shape'] else ','})"


def _stand_in(signature: dict[str, Any]) -> str:
    # Ones for booleans, since a mask of legal actions must allow some.
    code = {
        name: f'np.{"ones" if a["dtype"] == "bool" else "zeros"}({_shape(a)}, "{a["dtype"]}")'
        for name, a in _by_name(signature).items()
    }
    if "" in code:
        return code[""]
    return (
        "{\n" + "".join(f"    {json.dumps(name)}: {value},\n" for name, value in code.items()) + "}"
    )


def _listed(value: Any) -> str:
    if isinstance(value, list):
        return first_few(value) or "none"
    return "none" if value is None else str(value)


def _table(header: tuple[str, ...], rows: list[Any]) -> str:
    return table(list(header), (map(escape, row) for row in rows))
