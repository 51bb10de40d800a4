"""Keeps every test, and each process that it starts, away from the user's own state."""

import os
import sys

import pytest

from tests.support import OLDER_EMITTERS, ROOT

# Set before JAX is imported. Tests compile the same few programs again and again.
os.environ["XDG_CACHE_HOME"] = str(ROOT / ".pytest_cache" / "user")
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["NO_GCE_CHECK"] = "true"
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "1")  # Tests that want more say so.
# Tests compile much and compute little, and unoptimised programs compile in a third of the time.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0" + " --xla_cpu_use_fusion_emitters=false" * OLDER_EMITTERS,
)
os.environ["KUBECONFIG"] = str(ROOT / ".pytest_cache" / "no-kubeconfig")
for name in ("SPARRING_STORE", "SPARRING_KFP_HOST", "KUBERNETES_SERVICE_HOST"):
    os.environ.pop(name, None)
# Hundreds of processes are started, and none should have to compile the sources again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

from sparring.common.gc_tuning import collect_less_often  # noqa: E402
from sparring.common.user_cache import compilation_cache  # noqa: E402

os.environ.update(compilation_cache())
collect_less_often()


@pytest.fixture(scope="module")
def dial_method(tmp_path_factory):
    from tests.support import dial

    with pytest.MonkeyPatch.context() as monkeypatch:
        dial.install(tmp_path_factory.mktemp("plugin"), monkeypatch)
        yield
