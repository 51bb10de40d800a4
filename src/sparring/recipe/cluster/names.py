"""Names and quantities as Kubernetes accepts them, so that a typo fails before a pod does."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(\.{_LABEL})*"
_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_PATH_PART = r"[a-z0-9]+((\.|__?|-+)[a-z0-9]+)*"
_IMAGE = (
    rf"([A-Za-z0-9][-A-Za-z0-9.]*(:[0-9]+)?/)?{_PATH_PART}(/{_PATH_PART})*"
    r"(:\w[\w.-]{0,127})?(@sha256:[0-9a-f]{64})?"
)
_BYTES = {
    "": 1,
    **{unit: 1000**power for power, unit in enumerate("kMGT", 1)},
    **{unit: 1024**power for power, unit in enumerate(("Ki", "Mi", "Gi", "Ti"), 1)},
}


def _matching(pattern: str, expected: str, longest: int = 253) -> AfterValidator:
    def check(value: str) -> str:
        if len(value) > longest or not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(f"expected {expected}")
        return value

    return AfterValidator(check)


def _as_text(value: object) -> object:
    """YAML reads `4` and `true` as a number and a boolean; Kubernetes wants their text."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int) else value


def _cpu(value: object) -> str:
    found = re.fullmatch(r"([0-9]+)m|([0-9]+(\.[0-9]{1,3})?)", str(value))
    if not found or not Decimal(found[1] or found[2]):
        raise ValueError("expected a positive number of cores, such as 4, 0.5 or 500m")
    return str(value)


def _memory(value: object) -> str:
    found = re.fullmatch(rf"([0-9]+(?:\.[0-9]+)?)({'|'.join(_BYTES)})", str(value))
    size = int(Decimal(found[1]) * _BYTES[found[2]]) if found else 0
    # A bare `16` means 16 bytes and `512m` half a byte: both are slips.
    if not found or size < _BYTES["Mi"]:
        raise ValueError("expected an amount with its unit, such as 16Gi or 512Mi")
    if "." in found[1] or found[2] == "k":  # KFP takes neither fractions nor this unit.
        return f"{-(-size // _BYTES['Mi'])}Mi"
    return str(value)


def amount(quantity: str | None) -> Decimal:
    """A checked `Cpu` in cores, or a checked `Memory` in bytes. None asks for nothing."""
    number = (quantity or "0").rstrip("mkKMGTi")
    unit = (quantity or "").removeprefix(number)
    return Decimal(number) / 1000 if unit == "m" else Decimal(number) * _BYTES[unit]


Text = Annotated[str, BeforeValidator(_as_text)]
Cpu = Annotated[str, BeforeValidator(_cpu)]
Memory = Annotated[str, BeforeValidator(_memory)]
Namespace = Annotated[str, _matching(_LABEL, "at most 63 lower-case letters, digits and '-'")]
ObjectName = Annotated[str, _matching(_SUBDOMAIN, "lower-case letters, digits, '-' and '.'")]
SecretKey = Annotated[str, _matching(r"[-\w.]+", "letters, digits, '-', '_' and '.'")]
Variable = Annotated[str, _matching(r"[A-Za-z_]\w*", "a variable's name, such as XLA_FLAGS")]
LabelKey = Annotated[
    str, _matching(rf"({_SUBDOMAIN}/)?{_WORD}", "a label's key, such as example.com/pool", 317)
]
LabelValue = Annotated[
    Text, _matching(f"({_WORD})?", "at most 63 letters, digits, '-', '_' and '.'")
]
MountPath = Annotated[str, _matching(r"(/[-\w.]+)+", "an absolute path, such as /data")]
Annotation = Annotated[
    Text, _matching(r"(?s)(?!.*\{\{).*", "text without `{{`, which Argo would expand", 4096)
]
Image = Annotated[
    str, _matching(_IMAGE, "an image, as REGISTRY/NAME:TAG or REGISTRY/NAME@sha256:DIGEST", 512)
]
