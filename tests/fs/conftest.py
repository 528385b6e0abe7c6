import logging

import pytest


@pytest.fixture(scope="session")
def s3_secret():
    return "not-a-real-secret-key"


@pytest.fixture(scope="session")
def s3_server(s3_secret):
    pytest.importorskip("moto.server", reason="needs the dev extra")
    pytest.importorskip("s3fs", reason="needs the s3 extra")
    from s3_server import S3Server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    (server := S3Server()).start()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
            "ACCESS_KEY_ID": "nobody",
            "SECRET_ACCESS_KEY": s3_secret,
            "DEFAULT_REGION": "us-east-1",
            "EC2_METADATA_DISABLED": "true",
        }.items():
            patch.setenv(f"AWS_{name}", value)
        yield server
    server.stop()


@pytest.fixture(scope="session")
def s3(s3_server):
    from s3fs import S3FileSystem

    (system := S3FileSystem(use_listings_cache=False)).mkdirs("bucket", exist_ok=True)
    return system
