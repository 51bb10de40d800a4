"""Runs on a machine whose accelerator is only a file in a made-up /dev, or JAX's word."""

import io
import os
from types import SimpleNamespace

import jax
import pytest

from sparring.backends.local.runner import run_recipe
from sparring.cli import evidence
from sparring.common import accelerators
from sparring.common.errors import InputError
from sparring.learner import devices
from sparring.loop.start import start_line, start_sweep
from sparring.loop.task import Task
from sparring.recipe.loading import load_recipe
from sparring.reporting import events
from sparring.runtime import supervisor
from sparring.tools import reproduce
from tests.support import in_process
from tests.support.counter import counter, write_project
from tests.support.loop import start, tiny_go

PCI = "sys/bus/pci/devices/0000:00:04.0"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    jax.devices()  # JAX itself stays on the CPU.
    monkeypatch.setattr(accelerators, "_ROOT", tmp_path / "root")
    monkeypatch.delenv("JAX_PLATFORMS")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")

    def has(files):
        for name, text in files.items():
            (path := tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    return has


@pytest.mark.parametrize(
    ("files", "kind"),
    [
        ({"dev/nvidia3": ""}, "gpu"),
        ({"usr/lib/wsl/lib/libcuda.so.1": ""}, "gpu"),
        ({f"{PCI}/vendor": "0x1ae0\n", f"{PCI}/device": "0x0063\n"}, "tpu"),
        ({f"{PCI}/vendor": "0x1ae0\n", f"{PCI}/device": "0x0042\n"}, None),
        ({"dev/nvidiactl": "", "dev/dxg": ""}, None),
    ],
)
def test_an_accelerator_is_found_without_jax(machine, files, kind):
    machine(files)
    assert accelerators.present() == kind


@pytest.mark.parametrize("choice", [("JAX_PLATFORMS", "cpu"), ("CUDA_VISIBLE_DEVICES", "")])
def test_a_card_that_jax_lacks_is_named_unless_the_user_chose_the_cpu(
    machine, monkeypatch, capsys, tmp_path, choice
):
    machine({"dev/nvidia0": ""})
    devices.require_machine_used(tiny_go())
    assert f"pip install 'jax[cuda12]=={jax.__version__}'" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"asks for an accelerator\. This machine has a GPU"):
        start(load_recipe("go-19x19-gpu", smoke=True), tmp_path / "store")
    assert not list(tmp_path.rglob("plan.json"))
    monkeypatch.setenv(*choice)
    devices.require_machine_used(load_recipe("go-19x19-gpu"))
    assert not capsys.readouterr().err


def test_a_sweep_is_refused_before_its_trials_could_fail_for_good(machine, tmp_path):
    machine({"dev/nvidia0": ""})
    recipe = load_recipe("go-19x19-gpu", ["sweep.settings={train.learning_rate: [0.1, 0.2]}"])
    with pytest.raises(InputError, match="asks for an accelerator"):
        start_sweep(Task("ingest", str(tmp_path / "store"), "run", recipe))


def test_several_hosts_do_not_leave_a_machines_accelerators_idle(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    devices.require_machine_used(load_recipe("go-small"))
    with pytest.raises(InputError, match=r"leave its TPUs idle\. Set train\.hosts=1"):
        devices.require_machine_used(load_recipe("go-19x19-tpu"))


@pytest.mark.parametrize(
    ("capability", "cublas", "sound"),
    [
        ("10.0", 120903, False),
        ("10.0", 130200, True),
        ("9.0", 120903, True),
        ("12.0", 120903, True),
    ],
)
def test_a_cublas_that_corrupts_results_is_refused(monkeypatch, capability, cublas, sound):
    card = SimpleNamespace(compute_capability=capability, device_kind="NVIDIA B200")
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: [card])
    versions = SimpleNamespace(cublas_get_version=lambda: cublas)
    monkeypatch.setattr("jax._src.lib.cuda_versions", versions)
    monkeypatch.setenv("SPARRING_ACCELERATOR", "gpu:1")
    if sound:
        devices.require_promised("train")
    else:
        with pytest.raises(InputError, match="cuda13"):
            devices.require_promised("train")


@pytest.mark.parametrize(("parallel", "width"), [("null", 1), (3, 8)])
def test_the_users_own_trainers_take_turns_on_a_gpu(
    machine, monkeypatch, tmp_path, parallel, width
):
    machine({"dev/nvidia0": ""})
    monkeypatch.setattr(supervisor, "core_count", lambda: 8)
    project, store = write_project(tmp_path / "project"), str(tmp_path / "store")
    sweep = counter(project, "name=gains", "sweep={settings: {params.gain: [1, 2]}}", gain=1)
    sweep = load_recipe(sweep.to_json(), [f"sweep.parallel={parallel}"])
    with events.sent_to(file := tmp_path / "events"):
        start_sweep(Task("ingest", store, "sweep", sweep))
        start_line(Task("ingest", store, "trial", counter(project, gain=1)))
    watching = supervisor.Supervisor(None, events.Tail(io.BytesIO(file.read_bytes())), id)
    watching.close()
    assert watching._width([], 1) == width


@pytest.mark.slow
def test_each_generation_has_the_flag_for_equal_bits_that_its_recipe_asks_for(tmp_path):
    """The second run takes up a plan with the key, in a recipe without it."""
    project, store = write_project(tmp_path / "project"), str(tmp_path / "store")
    seen, gate = tmp_path / "seen", tmp_path / "gate"
    train = f"open({str(gate)!r}); print(os.environ['XLA_FLAGS'], file=open({str(seen)!r}, 'a'))"
    with pytest.raises(Exception, match="FileNotFoundError"):
        run_recipe(counter(project, "gpu_deterministic=true", gain=1, train=train), store)
    gate.touch()
    run_recipe(counter(project, "generations=2", gain=1, train=train), store)
    plain = os.environ["XLA_FLAGS"]
    assert seen.read_text().splitlines() == [f"{plain} {accelerators.EQUAL_BITS}", plain]


def test_a_worker_sets_the_flag_once(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", plain := os.environ["XLA_FLAGS"])
    for _ in range(2):
        devices.configure(tiny_go("gpu_deterministic=true"))
    assert os.environ["XLA_FLAGS"] == f"{plain} --xla_gpu_deterministic_ops=true"
    # XLA refuses an option that it does not know.
    assert jax.jit(abs, compiler_options={"xla_gpu_deterministic_ops": True})(-1) == 1


def test_reproduce_names_the_key_on_a_gpu(monkeypatch):
    assert not reproduce._sums_in_any_order(tiny_go())
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert not reproduce._sums_in_any_order(tiny_go("gpu_deterministic=true"))
    result = {"identical": False, "params_sha256": "a", "reproduced_sha256": "b", "files": []}
    result |= {
        "differences": {},
        "needs_gpu_deterministic": reproduce._sums_in_any_order(tiny_go()),
    }
    said = []
    evidence._show_reproduction(SimpleNamespace(print=said.append), result)
    assert "gpu_deterministic: true" in said[-1]


@pytest.mark.parametrize(
    ("command", "setting"), [("serve", "false"), ("play", "false"), ("reproduce", None)]
)
def test_what_runs_beside_training_takes_no_memory_ahead(monkeypatch, command, setting):
    monkeypatch.setenv(name := "XLA_PYTHON_CLIENT_PREALLOCATE", "")
    monkeypatch.delenv(name)
    in_process(command, "--help")
    assert os.environ.get(name) == setting
