import pytest

from tests.support import dial


@pytest.fixture(scope="module")
def dial_method(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        dial.install(tmp_path_factory.mktemp("plugin"), monkeypatch)
        yield
