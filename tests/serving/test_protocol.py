import json
import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from sparring.common.errors import InputError
from sparring.export.models import Model, Spec
from sparring.serving import json_tensors, protocol


def model(*shape, dtype="float32"):
    specs = {"x": Spec(shape, np.dtype(dtype))}
    return Model(1, "", specs, {"y": specs["x"]}, {}, None)


def body(shape, data):
    tensor = f'{{"name": "x", "datatype": "FP32", "shape": {list(shape)}, "data": {data}}}'
    return f'{{"inputs": [{tensor}]}}'.encode()


def read(text, *shape, **options):
    return protocol.read_request(text, None, model(*shape, **options), 64)


@pytest.fixture(params=["whole", "cut out", "in pieces"])
def each_way_of_reading(request, monkeypatch):
    if request.param != "whole":
        monkeypatch.setattr(protocol, "_SMALL_BYTES", 0)
    if request.param == "in pieces":
        monkeypatch.setattr(json_tensors, "_PIECE_BYTES", 1)


def flat_values(text):
    """What the standard library and NumPy make of a list, or None if they refuse it."""
    try:
        array = np.array(json.loads(text))
    except ValueError:
        return None
    return array.ravel().tolist() if array.ndim and array.dtype.kind in "biuf" else None


NESTED = st.recursive(st.sampled_from([1, -2.5, True]), lambda x: st.lists(x, max_size=3))
NOISE = st.lists(st.sampled_from([*"[[]],,1 ", "-2.5", "null", '"1"']), max_size=12).map("".join)


@pytest.mark.usefixtures("each_way_of_reading")
@settings(
    max_examples=150,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.one_of(NESTED.map(json.dumps), NOISE.map("[{}]".format)))
@example("[[1,] 2,[3,4]]")
@example("[[1,2],3 [,4]]")
@example("[[1] [2]]")
def test_a_list_is_read_as_a_general_parser_reads_it(text):
    expected, count = flat_values(text), text.count(",") + 1
    try:
        found = read(body([1, count], text), count, dtype="float64").inputs["x"][0].tolist()
    except InputError:
        found = None
    assert found == (expected or None)


@pytest.mark.parametrize("indent", [None, 2])
def test_a_long_list_is_whole_across_its_pieces(indent, monkeypatch):
    monkeypatch.setattr(json_tensors, "_PIECE_BYTES", 50)
    monkeypatch.setattr(protocol, "_SMALL_BYTES", 0)
    seen = np.random.default_rng(0).normal(size=(3, 5, 1, 7)).astype("float32")
    text = body(seen.shape, json.dumps(seen.tolist(), indent=indent))
    assert np.array_equal(read(text, 5, 1, 7).inputs["x"], seen)


@pytest.mark.usefixtures("each_way_of_reading")
def test_text_that_looks_like_data_stays_text():
    tricky = '\\"data": [1] "data": [2]'
    text = json.dumps({"id": tricky} | json.loads(body([1], [3]))).encode()
    assert (read(text).id, read(text).inputs["x"].tolist()) == (tricky, [3])


def test_scalars_may_come_as_a_column():
    assert read(body([2, 1], [4, 5])).inputs["x"].tolist() == [4, 5]
    with pytest.raises(InputError, match=r"shape \[batch, 2\]"):
        read(body([1, 2, 1], [4, 5]), 2)


MANY = 300_000
COSTLY = {
    "text among numbers": body([1, MANY], f'["{"x" * 5000}"{",0" * (MANY - 1)}]'),
    "empty lists": body([1, MANY], f"[[]{',[]' * (MANY - 1)}]"),
    "mappings": body([1, MANY], f"[{{}}{',{}' * (MANY - 1)}]"),
    "deep": body([1, MANY], "[" * MANY + "0," * (MANY - 1) + "0" + "]" * MANY),
    "bad last value": body([1, MANY], f"[{'0.5,' * (MANY - 1)}null]"),
    "many inputs": f'{{"inputs": [0{",0" * MANY}]}}'.encode(),
    "many lists": ('{"a": {' + '"data": [],' * MANY + '"b": 0}}').encode(),
    "long shape": body([1] * MANY, [0]),
    "many rows": body([10**12, MANY], f"[0{',0' * MANY}]"),
}


@pytest.mark.parametrize("name", COSTLY)
def test_a_refusal_costs_a_small_multiple_of_the_request(name):
    tracemalloc.start()
    try:
        with pytest.raises(InputError):
            read(COSTLY[name], MANY)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 6 * len(COSTLY[name])


def test_a_list_that_was_not_cut_out_of_a_large_request_is_refused():
    text = body([1, 9000], [0] * 9000).replace(b'"data"', rb'"d\u0061ta"')
    with pytest.raises(InputError, match="the 9000 values"):
        read(text, 9000)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_infinity_is_the_end_of_its_type_in_json_and_itself_in_binary(dtype):
    logits, info = np.array([[-math.inf, 0.5, math.inf]], dtype), np.finfo(dtype)

    def answer(binary):
        asked = protocol.Request(None, {}, 1, {"y": binary})
        return protocol.write_answer("own", 0, asked, {"y": logits})

    [output] = json.loads(answer(False)[0], parse_constant=pytest.fail)["outputs"]
    assert output["data"] == [float(info.min), 0.5, float(info.max)]
    assert answer(True)[1] == logits.tobytes()
