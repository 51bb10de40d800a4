"""A real S3 server on loopback: MinIO, or SeaweedFS if SPARRING_TEST_S3=seaweedfs."""

import importlib.util
import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pytest

from tests.support import missing, program
from tests.support.gcs import BUCKET

KEY, SECRET = "sparring-test", "not-a-secret"


def client_env(url):
    """Points boto3 at one server, and away from this user's files and any metadata service."""
    return {
        "AWS_ENDPOINT_URL": url,
        "AWS_ENDPOINT_URL_S3": url,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_SESSION_TOKEN": "",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


@contextmanager
def closed_port():
    """A loopback port that is ours, and refuses connections."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@contextmanager
def s3_server(folder):
    """Yields the environment that reaches it. It has one bucket, `BUCKET`."""
    if not importlib.util.find_spec("boto3"):
        missing("the s3 extra")
    with ExitStack() as held:
        port, *spare = (held.enter_context(closed_port()) for _ in range(8))
    address = f"127.0.0.1:{port}"
    if os.environ.get("SPARRING_TEST_S3") == "seaweedfs":
        command, settings = _seaweedfs(folder, [port, *spare])
    else:
        command, settings = _minio(folder, address)
    settings |= {"HOME": str(folder), "PATH": os.environ["PATH"]}
    log = folder / "server.log"
    with (
        log.open("wb") as output,
        subprocess.Popen(command, env=settings, stdout=output, stderr=output) as process,
    ):
        try:
            _make_bucket(f"http://{address}", process, log)
            yield client_env(f"http://{address}")
        finally:
            process.kill()


def _minio(folder, address):
    return [program("minio"), "server", "--quiet", "--address", address, folder / "data"], {
        "MINIO_ROOT_USER": KEY,
        "MINIO_ROOT_PASSWORD": SECRET,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }


def _seaweedfs(folder, ports):
    parts = ("s3", "master", "volume", "filer")
    flags = [f"-{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    command = [program("weed"), "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += ["-s3", "-s3.port.iceberg=0", "-master.telemetry=false"]
    command += ["-master.volumeSizeLimitMB=64", "-volume.max=100"]
    command += [f"{flag}={port}" for flag, port in zip(flags, ports, strict=True)]
    return command, {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}


def _make_bucket(url, process, log):
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    config = Config(retries={"total_max_attempts": 1})
    client = boto3.Session(KEY, SECRET).client("s3", endpoint_url=url, config=config)
    deadline = time.monotonic() + 120
    while True:
        try:
            client.create_bucket(Bucket=BUCKET)
        except (BotoCoreError, ClientError) as error:
            if process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"The S3 server did not start: {error}\n{log.read_text()}")
            time.sleep(0.2)
        else:
            return
