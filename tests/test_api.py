import re
import subprocess
import sys

import pytest

from sparring import api
from tests.support import ROOT

ROWS = re.findall(r"^\| ([\w ]+) \| (`.*) \|$", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
DOCUMENTED = {topic: re.findall(r"`(\w+)`", names) for topic, names in ROWS}


def test_the_documented_names_are_the_ones_that_import():
    assert sorted(name for names in DOCUMENTED.values() for name in names) == sorted(api.__all__)
    assert all(getattr(api, name) for name in dir(api))
    with pytest.raises(ImportError):
        from sparring.api import build_method  # noqa: F401


def test_settings_and_errors_import_no_jax():
    names = ", ".join(DOCUMENTED["Settings"] + DOCUMENTED["Errors"])
    program = f"import sys; from sparring.api import {names}; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
