"""SeaweedFS on loopback: a real S3 server, with a user for each of ROLES whose secret key is its name twice."""

import contextlib
import json
import random
import socket
import subprocess
from pathlib import Path

import boto3
import botocore.config
import botocore.exceptions

from support.command import ROOT, wait_for
from support.tapes import program

ROLES = ("admin", "recorder", "reader", "keeper", "invalidator")
_SERVICES = ("master", "volume", "filer", "s3")


def _free_ports(count):
    """Below the range that the kernel hands out, so that no other test takes one before the server does."""
    with contextlib.ExitStack() as held:
        ports = []
        while len(ports) < count:
            with contextlib.suppress(OSError):
                address = ("127.0.0.1", random.SystemRandom().randrange(20_000, 30_000))
                ports.append(held.enter_context(socket.create_server(address)).getsockname()[1])
        return ports


class Seaweed:
    def __init__(self, folder):
        ports = iter(_free_ports(2 * len(_SERVICES)))
        flags = {f"{service}.{kind}": next(ports) for service in _SERVICES for kind in ("port", "port.grpc")}
        self._sockets = [Path(f"/tmp/seaweedfs-{name}-grpc-{flags[f'{name}.port.grpc']}.sock") for name in _SERVICES]
        self.port = flags["s3.port"]
        self.url = f"http://127.0.0.1:{self.port}"
        identities = [
            {"name": role, "credentials": [{"accessKey": role, "secretKey": role * 2}], "actions": actions}
            for role, actions in zip(ROLES, [["Admin", "Read", "Write", "List"], *[[]] * 4], strict=True)
        ]
        (folder / "users.json").write_text(json.dumps({"identities": identities}))
        flags |= {
            "dir": ".",
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 100,
            "volume.minFreeSpace": 0,
            "filer.localSocket": "filer.sock",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
            "s3.config": "users.json",
        }
        command = [program("weed", ROOT / ".cache/s3/bin"), "server", "-s3", *(f"-{k}={v}" for k, v in flags.items())]
        with open(folder / "log", "wb") as log:
            self.process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        self.client = boto3.client(
            "s3",
            endpoint_url=self.url,
            region_name="us-east-1",
            aws_access_key_id="admin",
            aws_secret_access_key="admin" * 2,
            config=botocore.config.Config(proxies={}, retries={"total_max_attempts": 1}),
        )

        def ready():
            assert self.process.poll() is None, (folder / "log").read_text()[-2000:]
            with contextlib.suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
                if not self.client.list_buckets()["Buckets"]:
                    self.client.create_bucket(Bucket="tapes")
                return self.client.put_object(Bucket="tapes", Key="ready", Body=b"1")

        try:
            wait_for(ready, 120)
        except BaseException:
            self.stop()
            raise

    def environ(self, role="admin"):
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": role,
            "AWS_SECRET_ACCESS_KEY": role * 2,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def keys(self, prefix):
        return [each["Key"] for each in self.client.list_objects_v2(Bucket="tapes", Prefix=prefix).get("Contents", ())]

    def stop(self):
        self.process.kill()
        self.process.wait()
        for path in self._sockets:
            path.unlink(missing_ok=True)
