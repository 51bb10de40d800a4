"""Traced programs that processes share."""

import jax
import numpy as np
import pytest

from sparring.learner import programs


@pytest.fixture
def cache(tmp_path):
    before = jax.config.jax_compilation_cache_dir
    jax.jit(lambda x: x)(0)  # JAX keeps the folder that it first compiled into.
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    yield tmp_path
    jax.config.update("jax_compilation_cache_dir", before)


def run(factor, size=3):
    """As a new process would. Returns the result, and whether the function was traced."""
    traced = []

    def scale(tree):
        traced.append(True)
        return (factor * tree["x"],)

    (result,) = jax.jit(programs.kept(f"times {factor}", scale))({"x": np.ones(size, np.float32)})
    return result.tolist(), bool(traced)


def test_a_program_is_traced_again_only_if_something_differs(cache, monkeypatch):
    assert [run(2), run(2)] == [([2] * 3, True), ([2] * 3, False)]
    assert run(5) == ([5] * 3, True)
    assert run(2, size=4) == ([2] * 4, True)
    with jax.default_matmul_precision("highest"):
        assert run(2) == ([2] * 3, True)
    monkeypatch.setattr(programs, "_code", lambda: "another release")
    assert run(2) == ([2] * 3, True)


def test_a_damaged_program_is_replaced(cache):
    run(2)
    (file,) = cache.glob("traced-*")
    file.write_bytes(file.read_bytes()[:-9])
    assert [run(2), run(2)] == [([2] * 3, True), ([2] * 3, False)]


def test_a_cache_that_cannot_be_written_is_a_warning(cache, capsys):
    (cache / "file").touch()
    jax.config.update("jax_compilation_cache_dir", str(cache / "file"))
    assert run(2) == ([2] * 3, True)
    assert "could not be kept" in capsys.readouterr().err
