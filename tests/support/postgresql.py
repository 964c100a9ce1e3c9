"""A real PostgreSQL server on loopback, whether the tests run as root or not."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
from support.mosquitto import find_free_port, wait_until

# PostgreSQL refuses to run as root.
AS_USER = {"user": "postgres", "group": "postgres", "extra_groups": []} if os.geteuid() == 0 else {}


def find_program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return debian[-1] if debian else name


class PostgreSQL:
    def __enter__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="postgresql-"))  # pytest's own are private
        self.port = find_free_port()
        if AS_USER:
            shutil.chown(self.directory, AS_USER["user"])
        arguments = [
            "-D",
            self.directory,
            "-U",
            "gatewayd",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
        ]
        subprocess.run(
            [find_program("initdb"), *arguments],
            check=True,
            capture_output=True,
            cwd="/",
            **AS_USER,
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory)

    def start(self):
        arguments = ["-D", self.directory, "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self.process = subprocess.Popen(
            [find_program("postgres"), *arguments], stderr=subprocess.DEVNULL, cwd="/", **AS_USER
        )
        ready_command = [find_program("pg_isready"), "-q", "-d", self.get_url("postgres")]
        wait_until(lambda: subprocess.run(ready_command).returncode == 0)

    def stop(self):
        """At once, as in a crash: the next start recovers from the write-ahead log."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def get_url(self, name):
        return f"postgresql://gatewayd@127.0.0.1:{self.port}/{name}"

    def create_database(self):
        name = f"db_{uuid.uuid4().hex}"
        with psycopg.connect(self.get_url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.get_url(name)
