"""A real Mosquitto on loopback, and certificates for it."""

import getpass
import os
import shutil
import socket
import subprocess
import time

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, timeout_seconds=60):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(0.02)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Mosquitto:
    """`with Mosquitto(tmp_path) as broker`; `config` is appended after the `listener` line."""

    def __init__(self, directory, config="allow_anonymous true"):
        self.port = find_free_port()
        self.url = f"{'mqtts' if 'certfile' in config else 'mqtt'}://127.0.0.1:{self.port}"
        self.log = directory / f"mosquitto-{self.port}.log"
        self._config = directory / f"mosquitto-{self.port}.conf"
        self._config.write_text(
            f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1\n{config}\n"
        )

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen([MOSQUITTO, "-c", self._config], stderr=log)
        wait_until(lambda: is_listening(self.port) or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    __enter__ = start

    def __exit__(self, *_):
        self.kill()


class CertificateAuthority:
    """Issues certificates that are valid for 127.0.0.1, for brokers and clients alike."""

    def __init__(self, directory):
        self._directory = directory
        directory.mkdir(exist_ok=True)
        self.cert, self._key = self._create_certificate(
            "authority", "-addext", "keyUsage=keyCertSign"
        )

    def issue_certificate(self, name):
        """Return the paths of the certificate and of its key."""
        return self._create_certificate(
            name,
            *("-CA", self.cert, "-CAkey", self._key),
            *("-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=IP:127.0.0.1"),
        )

    def create_broker_config(self):
        cert, key = self.issue_certificate("broker")
        return f"cafile {self.cert}\ncertfile {cert}\nkeyfile {key}\n"

    def _create_certificate(self, name, *options):
        cert, key = self._directory / f"{name}.crt", self._directory / f"{name}.key"
        request = ["openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", f"/CN={name}"]
        new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", key]
        subprocess.run(
            [*request, *new_key, "-out", cert, *options], check=True, capture_output=True
        )
        return cert, key
