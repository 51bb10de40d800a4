import uuid

import pytest

from tests.support.gcs import BUCKET, gcs_server
from tests.support.s3 import s3_server


@pytest.fixture(scope="session")
def s3_env(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as env:
        yield env


@pytest.fixture
def gcs(monkeypatch):
    with gcs_server() as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        yield server


@pytest.fixture
def gs_uri(gcs):
    return f"gs://{BUCKET}/team a/störe"


@pytest.fixture
def s3_uri(s3_env, monkeypatch):
    for name, value in s3_env.items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{uuid.uuid4().hex}/team a/störe"


@pytest.fixture
def folder_uri(tmp_path):
    return str(tmp_path / "team a/störe")


@pytest.fixture(params=["folder", "gs", "s3"])
def uri(request):
    """An empty store on each backend in turn. Commands started from the test reach it too."""
    return request.getfixturevalue(f"{request.param}_uri")
