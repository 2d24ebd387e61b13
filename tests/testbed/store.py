"""A real S3 server, SeaweedFS, that asks for keys."""

import contextlib
import json
import subprocess

import boto3

from inferstack.toolchain.conda import conda_environment
from tests.testbed.ports import free_ports
from tests.testbed.waiting import eventually

KEY_ID, SECRET = "testbed", "only-for/tests"
BUCKET = "models"


class Store:
    def __init__(self, address, port):
        self.url = f"http://{address}:{port}"
        self.client = boto3.Session(KEY_ID, SECRET, region_name="us-east-1").client(
            "s3", endpoint_url=self.url
        )

    def put(self, folder, path):
        """Returns the model's name."""
        for file in (it for it in folder.iterdir() if it.is_file()):
            self.client.upload_file(str(file), BUCKET, f"{path}/{file.name}")
        return f"s3://{BUCKET}/{path}"


def store_program():
    return conda_environment("seaweedfs-4.18", ["seaweedfs=4.18"]) / "bin" / "weed"


@contextlib.contextmanager
def s3_store(folder, address="127.0.0.1"):
    """Only its S3 port is on `address`."""
    folder.mkdir(parents=True, exist_ok=True)
    user = {
        "name": "a",
        "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "List", "Write"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    first = free_ports(8)
    parts = ("master", "volume", "filer", "s3")
    ports = [
        f"-{part}.port{kind}={first + 2 * n + bool(kind)}"
        for n, part in enumerate(parts)
        for kind in ("", ".grpc")
    ]
    flags = [
        "-dir=.",
        "-ip=127.0.0.1",
        "-s3",
        "-s3.config=s3.json",
        f"-s3.ip.bind={address}",
        "-s3.port.iceberg=0",
    ]
    flags += [
        "-master.volumeSizeLimitMB=512",
        "-master.telemetry=false",
        "-master.raftHashicorp",
        "-volume.max=20",
    ]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(
            [store_program(), "server", *flags, *ports], cwd=folder, stdout=log, stderr=log
        )
    try:
        store = Store(address, first + 6)

        def is_up():
            assert server.poll() is None, (folder / "log").read_text()
            with contextlib.suppress(Exception):
                return store.client.create_bucket(Bucket=BUCKET)

        eventually(is_up, 120, "the store")
        yield store
    finally:
        server.kill()
        server.wait()
