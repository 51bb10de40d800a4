import json
import math
import time

import pytest
import yaml
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from sparring.common.errors import InputError
from sparring.recipe.loading.nodes import Origin
from sparring.recipe.loading.yaml12 import MAX_BYTES, dump_yaml, parse_yaml, read_yaml

seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
scalars = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
)
texts = st.text() | st.sampled_from(
    ["1e3", "no", "0o7", "1:30", "", "~", "a\u2028b", "<<", "\ufdd0"]
)
documents = st.recursive(
    scalars | texts, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=8
)


def parse(text):
    return parse_yaml(text, Origin("r.yaml")).plain()


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[
            (text, text)
            for text in ["no", "on", "Yes", "y", "1:30", "2024-01-02", "1_000", "0b1", "="]
        ],
        *[(text, None) for text in ["", "~", "null", "NULL"]],
        ("1e-4", 0.0001),
        ("1E3", 1000.0),
        ("-.5", -0.5),
        ("5.", 5.0),
        ("010", 10),
        ("0o10", 8),
        ("0x1F", 31),
        ("+3", 3),
        ("-.inf", -math.inf),
        ("TRUE", True),
        ("tRUE", "tRUE"),
        ("'1'", "1"),
        ("!!str 1", "1"),
        ("!!float 1", 1.0),
        ("\t1\t# after tabs", 1),
        ("[gs://a/b, gtp:gnugo]", ["gs://a/b", "gtp:gnugo"]),
        ("[&a {b: 1}, *a]", [{"b": 1}, {"b": 1}]),
    ],
)
def test_scalars_follow_the_core_schema(text, value):
    parsed = parse(f"%YAML 1.2\n---\nkey: {text}\n...\n")["key"]
    assert (parsed, type(parsed)) == (value, type(value))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_change_nothing(write, encoding, mark, newline):
    text = mark + "a: 囲碁 😀\nb: |\n  one\n  two\nc: 3\n".replace("\n", newline)
    node = read_yaml(write("ré cipe.yaml", text.encode(encoding)))
    assert node.plain() == {"a": "囲碁 😀", "b": "one\ntwo\n", "c": 3}
    assert node.find("c").line == 5


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 20))
REFUSED = {
    "doubled": ("a:\n  b: 1\n  b: 2\n", r":3: a\.b is set twice, first on line 2"),
    "tab": ("é:\n\tb: 1\n", r":2: this is not valid YAML at the end of 'é:\\n\\t'"),
    "no-break space": ("a:\xa01\nb: 2\n", r":2: .*'a:\\xa01\\nb:'"),
    "fence": ("```yaml\na: 1\n```", ":1: this is not valid YAML at the end of '`'"),
    "no space": ("a: 1\nb:2\nc: 3", "could not find expected ':'.*line 2"),
    "colon in text": ("a: Go: small", ":1: this is not valid YAML at the end of 'a: Go:'"),
    "surrogates": (r'a: "\ud83d\ude00"', ":1: .*invalid Unicode character escape"),
    "unclosed": ("a: [1\nb: 2\n", ":2: this is not valid YAML.*line 1"),
    "documents": ("a: 1\n---\nb: 2\n", ":2: a second document"),
    "python": ("a: !!python/object/apply:len [[]]", ":1: the tag"),
    "mistagged": ("a: !!int x", ":1: .*cannot read"),
    "merge": ("a: &a {b: 1}\nc:\n  <<: *a", ":3: .*no merge key"),
    "key": ("[a]: 1", ":1: a key must be text"),
    "recursive": ("a: &a [*a]", r":1: the alias \*a"),
    "control": ("a: 1\nb: \x07", r":2: .*U\+0007"),
    "latin-1": ("a: 1\nb: caf\xe9\n".encode("latin-1"), ":2: this is not UTF-8"),
    "digits": ("a: " + "9" * 5000, ":1: a number has more than"),
    "deep": ("a: " + "[" * 100_000, "limit of 32 levels"),
    "deep aliases": (
        "a0: &a0 x\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 99)),
        "limit of 32 levels",
    ),
    "laughs": (LAUGHS, "limit of 50,000 values"),
    "long laughs": (f"a: &a {'x' * 500_000}\nb: [{'*a,' * 9000}]", "limit of 50,000 values"),
    "large": ("#" * (MAX_BYTES + 1), "limit of 1 MiB"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_bad_files_are_refused_at_once(write, content, message):
    started = time.process_time()
    with pytest.raises(InputError, match=f"r.yaml.*{message}"):
        read_yaml(write("r.yaml", content))
    assert time.process_time() - started < 2


@seeded
@given(documents)
def test_what_is_dumped_reads_the_same_in_both_versions(value):
    assert parse(dump_yaml(value)) == value == yaml.safe_load(dump_yaml(value))


@seeded
@given(documents, st.sampled_from([None, 2, "\t"]))
def test_json_is_yaml(value, indent):
    text = json.dumps(value, indent=indent)
    assume("\\ud" not in text)
    assert parse(text) == value


@seeded
@given(st.text("ab1 \n\t:-[]{},&*!|>'\"#%?\\\ufeff\ud800"))
def test_any_text_is_read_or_refused_with_its_line(text):
    try:
        parse(text)
    except InputError as error:
        assert str(error).split(":")[1].isdecimal()  # noqa: PT017


@pytest.mark.parametrize("text", ["\U0001f600", r"\ud83d\ude00", "\\\U0001f600\\"])
def test_a_file_that_json_wrote_keeps_its_emoji(tmp_path, text):
    (tmp_path / "a.json").write_text(json.dumps({"a": text}))
    assert read_yaml(tmp_path / "a.json").find("a").value == text
