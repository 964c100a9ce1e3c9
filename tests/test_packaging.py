"""The README's install command works outside the checkout, even with no C compiler.

These builds are not compiled: all the other tests run against one that is.
"""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import uv

CHECKOUT = Path(__file__).parents[1]
SOURCES = ("gatewayd", "dbc", "models", "pyproject.toml", "setup.py", "README.md", ".gitignore")
UV = (sys.executable, "-m", "uv", "--quiet", "--offline", "--no-cache")
BUILD_OPTIONS = ("--python", sys.executable, "--no-build-isolation")


def run_command(*command, cwd=None, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | variables
    result = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=environment)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def install_package(requirement, target, **variables):
    options = *BUILD_OPTIONS, "--no-deps", "--target", target
    run_command(*UV, "pip", "install", *options, requirement, cwd=target.parent, **variables)


@pytest.fixture
def clone(tmp_path):
    """A repository of the current sources, committed or not."""
    directory = tmp_path / "clone"
    directory.mkdir()
    run_command("cp", "-a", *SOURCES, directory, cwd=CHECKOUT)
    git = ("git", "-C", directory, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    run_command(*git, "init", "--quiet")
    run_command(*git, "add", ".")
    run_command(*git, "commit", "--quiet", "--no-gpg-sign", "--message=Sources")
    return directory


def assert_installation_works(target, clone):
    shutil.rmtree(clone)
    context = {"cwd": target.parent, "PYTHONPATH": str(target)}
    gatewayd = (sys.executable, target / "bin" / "gatewayd")
    script = "from gatewayd.shipped import MODELS_DIR; print(MODELS_DIR.resolve())"
    models = Path(run_command(sys.executable, "-c", script, **context).strip())
    assert models.is_relative_to(target)
    assert "interpreted" in run_command(*gatewayd, "--version", **context)
    run_command(*gatewayd, "simulate", "--seconds=1", "-o", "drive.log", **context)
    options = "--model", models / "car", "--out", "out.log"
    run_command(*gatewayd, "--replay", "drive.log", *options, **context)
    assert (target.parent / "out.log").read_text() == (target.parent / "drive.log").read_text()
    assert list_package_files(target / "gatewayd") == list_package_files(CHECKOUT / "gatewayd")


def list_package_files(package):
    return {
        directory.relative_to(package) / name
        for directory, _, names in package.walk(follow_symlinks=True)
        for name in names
        if not name.endswith((".pyc", ".so"))
    }


def test_git_url_installs_without_a_c_compiler(clone, tmp_path):
    target = tmp_path / "installed"
    install_package(f"git+{clone.as_uri()}", target, CC="/nonexistent")
    assert_installation_works(target, clone)


def test_built_wheel_installs(clone, tmp_path):
    target = tmp_path / "installed"
    options = *BUILD_OPTIONS, "--wheel", "--out-dir", tmp_path
    run_command(*UV, "build", *options, clone, GATEWAYD_COMPILE="0")
    install_package(*tmp_path.glob("gatewayd-*.whl"), target)
    assert_installation_works(target, clone)


def test_missing_python_is_one_line_that_names_the_version(tmp_path):
    script = CHECKOUT / "deploy/create-venv.sh"
    no_python = {"UV_MANAGED_PYTHON": "1", "UV_PYTHON_DOWNLOADS": "never"}
    environment = os.environ | no_python | {"UV_PYTHON_INSTALL_DIR": str(tmp_path / "python")}
    command = [script, uv.find_uv_bin(), tmp_path / "venv"]
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert line.startswith("install Python 3.14")


def test_compiled_modules_are_those_that_use_native_types():
    for path in (CHECKOUT / "gatewayd").rglob("*.py"):
        if b"mypy_extensions" in path.read_bytes():
            name = ".".join(path.relative_to(CHECKOUT).with_suffix("").parts)
            assert find_spec(name).origin.endswith(".so"), name
