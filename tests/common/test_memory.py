from types import SimpleNamespace

import psutil
import pytest

from sparring.common import memory

HUGE = str(1 << 60)


@pytest.mark.parametrize(
    ("listing", "limits", "free", "spare"),
    [
        (None, {}, 60, True),
        (None, {}, 40, False),
        ("0::/", {"memory.max": "max"}, 60, True),
        ("0::/", {"memory.max": "1000"}, 60, False),
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": "1000"}, 60, False),
        ("0::/job", {"job/memory.max": HUGE, "other/memory.max": "1000"}, 60, True),
        ("3:cpu,cpuacct:/a\n2:memory:/a", {"memory/memory.limit_in_bytes": "1000"}, 60, False),
    ],
)
def test_half_of_the_machine_and_of_each_limit_stays_free(
    listing, limits, free, spare, tmp_path, monkeypatch
):
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in (files | ({"proc/self/cgroup": listing} if listing else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_limit", memory._limit.__wrapped__)
    monkeypatch.setattr(
        psutil, "virtual_memory", lambda: SimpleNamespace(available=free, total=100)
    )
    assert memory.has_memory_to_spare() == spare
