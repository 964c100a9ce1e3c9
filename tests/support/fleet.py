"""The deployment in deploy/cloud: Mosquitto with certificates, and nginx as a TLS proxy."""

import os
import shutil
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

from support.cloud import Client
from support.mosquitto import Mosquitto, find_free_port, is_listening, wait_until

NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
DEPLOY = Path(__file__).parents[2] / "deploy/cloud"


class Fleet:
    """The shipped configuration, with only its directory and its ports changed."""

    def __init__(self, directory):
        self.directory = directory
        self.cloud_port = find_free_port()
        for arguments in ["broker mqtt.example.com", "cloud", "vehicle car", "vehicle rogue"]:
            self.run_certificate_script(*arguments.split())
        shutil.copy(DEPLOY / "acl", directory)
        config = (DEPLOY / "mosquitto.conf").read_text().replace("listener 8883\n", "")
        config = config.replace("8884", str(self.cloud_port))
        self.broker = Mosquitto(
            directory, config.replace("/etc/mosquitto/gatewayd", str(directory))
        )

    def run_certificate_script(self, *arguments, check=True):
        script = DEPLOY / "issue-certificate"
        return subprocess.run(
            [script, self.directory, *arguments], check=check, capture_output=True
        )

    def get_tls_files(self, name):
        own = name if name == "cloud" else f"vehicles/{name}"
        return [self.directory / file for file in ("cloud-ca.crt", f"{own}.crt", f"{own}.key")]

    def get_options(self, name):
        port = self.cloud_port if name == "cloud" else self.broker.port
        ca, cert, key = self.get_tls_files(name)
        url = f"mqtts://127.0.0.1:{port}"
        return "--mqtt", url, "--mqtt-ca", ca, "--mqtt-cert", cert, "--mqtt-key", key

    def connect_client(self, name, port=None, **options):
        if not self.get_tls_files(name)[1].exists():
            self.run_certificate_script("vehicle", name)
        return closing(Client(port or self.broker.port, name, self.get_tls_files(name), **options))

    @contextmanager
    def run_proxy(self, port, upstream_port):
        """Serves the broker's certificate, which is valid for 127.0.0.1."""
        site = (DEPLOY / "nginx.conf").read_text().replace("listen 443", f"listen 127.0.0.1:{port}")
        site = site.replace(":8080", f":{upstream_port}")
        site = site.replace("/etc/gatewayd/console", str(self.directory / "broker"))
        kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
        paths = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
        config = self.directory / "nginx.conf"
        config.write_text(
            f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ {paths}\n{site} }}"
        )
        with subprocess.Popen([NGINX, "-p", self.directory, "-c", config, "-e", "stderr"]) as nginx:
            try:
                wait_until(lambda: is_listening(port))
                yield
            finally:
                nginx.terminate()
