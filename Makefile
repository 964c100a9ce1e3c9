# Each target installs what it needs into .venv.

BIN := .venv/bin
# -P keeps the checkout from shadowing the compiled package; tools/ is found through checkout.pth.
TOOL := $(BIN)/python -P -m
export PATH := $(CURDIR)/$(BIN):$(PATH)
UV = "$$(deploy/find-uv.sh .venv-uv)"

SOURCES := pyproject.toml setup.py constraints.txt \
	$(shell find gatewayd dbc models -type f -not -name '*.pyc')
ON_HOST := -m 'not soak and not vcan and not systemd' -n auto -q --durations 5
# Tests of the modules that mypyc compiles, which must behave the same without it.
INTERPRETED := tests/engine tests/frames tests/logs tests/model tests/gateway/replay \
	tests/gateway/rules tests/gateway/test_diagnostic_rules.py tests/telemetry/test_coverage.py \
	tests/learning/test_layouts.py tests/learning/test_recordings.py \
	tests/gateway/live/test_forwarding.py tests/gateway/bus/test_socket_reader.py \
	tests/gateway/test_pipeline_adapter.py tests/gateway/bus/test_kernel_frame.py \
	tests/gateway/bus/test_clock.py

.PHONY: demo fleet-demo test lint soak bench models constraints clean

demo: .venv/installed
	$(TOOL) tools.demo

fleet-demo: .venv/cloud
	$(TOOL) tools.fleet_demo

test: lint
	$(BIN)/gatewayd --version | grep compiled
	$(BIN)/pytest $(ON_HOST)
	PYTHONPATH=$(CURDIR) $(BIN)/pytest $(ON_HOST) $(INTERPRETED) -k 'not real_' --cov
	tools/guest-tests

lint: .venv/everything
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: .venv/everything
	$(BIN)/pytest -m soak -s
	$(TOOL) tools.mutate

bench: .venv/everything
	mkdir -p build
	$(TOOL) tools.bench

models: .venv/everything
	mkdir -p build
	$(BIN)/gatewayd simulate --seconds 600 --seed 1 -o build/car.log
	$(BIN)/gatewayd learn build/car.log --dbc dbc/car.dbc --model models/car
	rm -rf models/car/previous
	$(TOOL) tools.train_incidents

constraints: .venv/everything
	$(UV) pip compile --quiet --upgrade --all-extras --no-annotate --no-header --python $(BIN)/python \
		pyproject.toml --output-file constraints.txt

clean:
	rm -rf .venv .venv-uv build gatewayd.egg-info

# An environment of another Python version lacks this file, and is replaced.
VENV := .venv/lib/python$(file <.python-version)/site-packages/checkout.pth
$(VENV):
	@uv=$(UV) && deploy/create-venv.sh "$$uv" .venv --clear
	@pwd >$@

# Files left by an earlier build would end up in the wheel.
define install
	@echo 'Installing and compiling gatewayd; this takes a few minutes.'
	@rm -rf build/lib* gatewayd.egg-info
	@$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode --reinstall-package gatewayd \
		--constraints constraints.txt --build-constraints constraints.txt 'gatewayd$(1) @ .'
	@touch $(2)
endef

.venv/installed: $(SOURCES) $(VENV)
	$(call install,,$@)

.venv/cloud: $(SOURCES) $(VENV)
	$(call install,[cloud],$@ .venv/installed)

EXTRAS := [cloud,lab,mf4,parquet,pcap,dev]
.venv/everything: $(SOURCES) $(VENV)
	$(call install,$(EXTRAS),$@ .venv/cloud .venv/installed)
