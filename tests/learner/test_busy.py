import jax
import pytest

from sparring.learner.busy import busy_shares


def profile(planes):
    """From `{plane: {line: [(start, end)]}}`, in nanoseconds."""

    def line(name, spans):
        events = (
            f"events {{ metadata_id: 1 offset_ps: {1000 * a} duration_ps: {1000 * (b - a)} }}"
            for a, b in spans
        )
        return f'lines {{ name: "{name}" {" ".join(events)} }}'

    named = 'event_metadata { key: 1 value { id: 1 name: "op" } }'
    text = (
        f'planes {{ name: "{name}" {named} {" ".join(line(*each) for each in lines.items())} }}'
        for name, lines in planes.items()
    )
    return jax.profiler.ProfileData.from_text_proto(" ".join(text))


def test_streams_that_overlap_count_once_and_the_host_not_at_all():
    planes = {
        "/host:CPU": {"python": [(0, 500)]},
        "/device:GPU:0": {"Stream #1": [(100, 130), (180, 200)], "Stream #2": [(120, 140)]},
        "/device:GPU:1": {"Stream #1": [(150, 160)]},
        "/device:GPU:2": {},
    }
    assert busy_shares(profile(planes), "gpu") == pytest.approx([0.6, 0.1])
    assert busy_shares(profile(planes), "tpu") == []


def test_a_tpu_is_idle_between_the_operations_of_a_program():
    lines = {"XLA Modules": [(0, 100)], "XLA Ops": [(0, 20), (90, 100)]}
    assert busy_shares(profile({"/device:TPU:0": lines}), "tpu") == pytest.approx([0.3])
