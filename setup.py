"""Compiles the per-frame modules with mypyc, unless GATEWAYD_COMPILE=0 or no C compiler works."""

import os
import shlex
import subprocess
import sysconfig
from pathlib import Path

from setuptools import setup

TUNING = [
    # Otherwise every call between our own functions goes through the linker, and none inlines.
    "-fvisibility=hidden",
    "-fno-semantic-interposition",
    "-fno-plt",
    # Most of the code in a small function handles errors, and never runs.
    "--param=max-inline-insns-auto=160",
    "--param=inline-unit-growth=100",
    "--param=builtin-expect-probability=100",
]


def per_frame_modules():
    """A module asks to be compiled by using mypyc's native types."""
    sources = sorted(Path("gatewayd").rglob("*.py"))
    return [str(path) for path in sources if b"\nfrom mypy_extensions import" in path.read_bytes()]


def can_compile():
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc")
    probe = [*compiler, "-E", "-I", sysconfig.get_path("include"), "-"]
    try:
        subprocess.run(probe, input=b"#include <Python.h>", capture_output=True, check=True)
    except OSError, subprocess.CalledProcessError:
        return False
    return True


def extensions():
    if os.environ.get("GATEWAYD_COMPILE") == "0" or not can_compile():
        return []
    from mypyc.build import mypycify

    # The build environment lacks the run-time libraries; `make test` does the strict check.
    lenient = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent"]
    modules = mypycify(
        [*lenient, *per_frame_modules()], opt_level="3", debug_level="0", group_name="gatewayd"
    )
    for module in modules:
        module.extra_compile_args += TUNING
    return modules


setup(ext_modules=extensions())
