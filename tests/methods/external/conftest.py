import pytest

from tests.support.counter import write_project


@pytest.fixture
def project(tmp_path):
    return write_project(tmp_path / "project")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"
