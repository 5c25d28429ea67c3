from uuid import uuid4

import pytest

from tests.jobs.processes import s3_server


@pytest.fixture(scope="session")
def s3_environment():
    with s3_server() as environment:
        yield environment


@pytest.fixture
def bucket(s3_environment, monkeypatch):
    """The URL of a new bucket on a loopback server, which this process and its children will use."""
    from s3fs import S3FileSystem

    for name, value in s3_environment.items():
        monkeypatch.setenv(name, value)
    S3FileSystem.clear_instance_cache()
    name = uuid4().hex
    S3FileSystem().mkdir(name)
    yield f"s3://{name}"
    S3FileSystem.clear_instance_cache()


@pytest.fixture(params=["memory", pytest.param("s3", marks=pytest.mark.slow)])
def store(request):
    """The URL of an empty object store: one in this process's memory, or a bucket."""
    return request.getfixturevalue("bucket") if request.param == "s3" else f"memory://{uuid4().hex}"
