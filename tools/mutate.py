"""Mutation testing of the engine: fails if a mutant survives the tests.

Comparisons are negated, `and` and `or` swapped, `not` removed and literals changed. Named
constants stay as they are: tests name them too, so that they can be tuned. An equivalent
mutant goes in tools/equivalent-mutants.txt, as it is printed here, under its reason.
"""

import ast
import gc
import importlib
import inspect
import multiprocessing
import os
import re
import signal
import sys
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import reduce
from pathlib import Path

import click
import coverage
import pytest

CHECKOUT = Path(__file__).resolve().parents[1]
ENGINE_DIRECTORY = CHECKOUT / "gatewayd/engine"
EQUIVALENT_MUTANTS_PATH = CHECKOUT / "tools/equivalent-mutants.txt"
TESTS = ["tests/engine", "tests/gateway/rules", "tests/gateway/test_pipeline_adapter.py"]
# Comparing the engine with its unchanged self would notice any change, whether wrong or not.
TEST_FILTER = "not real_ and not installed_engine"
CONTEXT_CHARACTERS = 28  # characters of the code around a change that name it
TOKEN = re.compile(r"[\w.]+|[<>=!]+|.")
TIMEOUT_MARGIN_SECONDS = 2.0  # seconds of CPU beyond what a test took while it was traced
FORK = multiprocessing.get_context("fork")

_PAIRS = [
    (ast.Lt, ast.GtE), (ast.Gt, ast.LtE), (ast.Eq, ast.NotEq), (ast.Is, ast.IsNot),
    (ast.In, ast.NotIn), (ast.And, ast.Or),
]  # fmt: skip
OPPOSITE = dict(_PAIRS) | {second: first for first, second in _PAIRS}


def mutate_node(node):
    match node:
        case ast.Compare(operand, [first, *others], right):
            return ast.Compare(operand, [OPPOSITE[type(first)](), *others], right)
        case ast.BoolOp(operator, values):
            return ast.BoolOp(OPPOSITE[type(operator)](), values)
        case ast.UnaryOp(ast.Not(), operand):
            return operand
        case ast.Constant(bool(value)):
            return ast.Constant(not value)
        case ast.Constant(int(value) | float(value)):
            return ast.Constant(value + 1)
    return None


@contextmanager
def replace_node(node, other):
    """Within the block, every tree that holds `node` holds `other` instead."""
    original = type(node), node.__dict__
    node.__class__, node.__dict__ = type(other), other.__dict__
    yield
    node.__class__, node.__dict__ = original


@dataclass
class Mutant:
    module: str
    function: str
    name: str  # has no line number, so that nearby edits do not change it
    lines: range  # from the start of its statement
    source: str  # of the whole function

    def install(self):
        module = importlib.import_module(f"gatewayd.engine.{self.module}")
        attribute = reduce(getattr, self.function.split("."), module)
        function, namespace = inspect.unwrap(getattr(attribute, "fget", attribute)), {}
        exec(self.source, vars(module), namespace)
        [changed] = namespace.values()
        function.__code__, function.__defaults__ = changed.__code__, changed.__defaults__
        for value in vars(module).values():
            if hasattr(value, "cache_clear"):
                value.cache_clear()


def find_functions(tree, prefix=""):
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            yield from find_functions(node, f"{prefix}{node.name}.")
        elif isinstance(node, ast.FunctionDef):
            node.decorator_list = []
            yield prefix + node.name, node


def walk_with_ancestors(node, *ancestors):
    yield node, ancestors
    for child in ast.iter_child_nodes(node):
        yield from walk_with_ancestors(child, node, *ancestors)


def describe_mutation(node, other, ancestors):
    """Such as `max(gap, {0 -> 1})`."""
    for context in (node, *ancestors):
        old = TOKEN.findall(ast.unparse(context).partition("\n")[0])
        if len("".join(old)) >= CONTEXT_CHARACTERS or isinstance(context, ast.stmt):
            break
    with replace_node(node, other):
        new = TOKEN.findall(ast.unparse(context).partition("\n")[0])
    parts = (
        ("".join(old[i:j]), "".join(new[k:m]))
        for _, i, j, k, m in SequenceMatcher(None, old, new).get_opcodes()
    )
    return "".join(
        original if original == replacement else f"{{{original} -> {replacement}}}"
        for original, replacement in parts
    ).strip()


def get_module_name(path):
    return ".".join(path.relative_to(ENGINE_DIRECTORY).with_suffix("").parts)


def generate_mutants(path):
    for function, tree in find_functions(ast.parse(path.read_text())):
        name_counts = Counter()
        for node, ancestors in walk_with_ancestors(tree):
            if other := mutate_node(node):
                description = describe_mutation(node, other, ancestors)
                name = f"{get_module_name(path)}.{function}: {description}"
                name_counts[name] += 1
                name += f" ({name_counts[name]})" if name_counts[name] > 1 else ""
                statement = next(item for item in ancestors if isinstance(item, ast.stmt))
                lines = range(statement.lineno, node.lineno + 1)
                with replace_node(node, other):
                    source = ast.unparse(tree)
                yield Mutant(get_module_name(path), function, name, lines, source)


def run_test(test):
    """Keeps the session's fixtures set up."""
    test.ihook.pytest_runtest_protocol(item=test, nextitem=test.session)


class MutationRunner:
    """A pytest plugin. It runs each test once to see what it covers, then forks for each mutant."""

    def __init__(self, mutants, survivors_only, timeout_seconds):
        self.mutants, self.survivors_only, self.timeout_seconds = (
            mutants,
            survivors_only,
            timeout_seconds,
        )
        self.survivors = []
        self.seconds = {}
        self.covering = defaultdict(set)

    def pytest_runtestloop(self, session):
        self.trace(session.items)
        if session.testsfailed:
            return True
        gc.freeze()
        killers = session.config.cache.get("mutate/killers", {})
        kills = defaultdict(Counter)  # of each test, in each function
        if self.survivors_only:
            self.mutants = [item for item in self.mutants if not killers.get(item.name)]
        for mutant in self.mutants:
            nearby_kills = kills[mutant.module, mutant.function]
            killer = self.find_first_failure(
                self.select_tests(mutant, killers, nearby_kills), mutant
            )
            killers[mutant.name] = killer and killer.nodeid
            if killer:
                nearby_kills[killer] += 1
            else:
                self.survivors.append(mutant)
                click.echo(f"\n{mutant.name}  # line {mutant.lines[-1]}", nl=False)
        if flaky_test := self.find_first_failure(list(set().union(*kills.values()))):
            pytest.exit(f"{flaky_test.nodeid} fails when run again, with no change to the engine")
        session.config.cache.set("mutate/killers", killers)
        return True

    def trace(self, tests):
        tracer = coverage.Coverage(None, config_file=False, include=f"{ENGINE_DIRECTORY}/*")
        with tracer.collect():
            for index, test in enumerate(tests):
                tracer.switch_context(str(index))
                start_time = time.process_time()
                run_test(test)
                self.seconds[test] = time.process_time() - start_time
        for path in ENGINE_DIRECTORY.rglob("*.py"):
            for line, numbers in tracer.get_data().contexts_by_lineno(str(path)).items():
                self.covering[get_module_name(path), line] = {
                    tests[int(index)] for index in numbers
                }

    def select_tests(self, mutant, killers, nearby_kills):
        """The one that killed it last time, then those that are quick or killed a neighbour."""

        def get_priority(test):
            is_untried = test.nodeid != killers.get(mutant.name)
            return is_untried, self.seconds[test] / (1 + 30 * nearby_kills[test])

        covering = (self.covering[mutant.module, line] for line in mutant.lines)
        return sorted(set().union(*covering), key=get_priority)

    def find_first_failure(self, tests, mutant=None):
        current_index = FORK.RawValue("i")
        process = FORK.Process(target=self.run_mutant, args=(tests, mutant, current_index))
        process.start()
        process.join()
        if process.exitcode not in (0, -signal.SIGPROF, -signal.SIGKILL):
            pytest.exit(f"could not try {mutant.name}")
        return tests[current_index.value] if process.exitcode else None

    def run_mutant(self, tests, mutant, current_index):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if mutant:
            mutant.install()
        for current_index.value, test in enumerate(tests):
            if mutant and time.process_time() > self.timeout_seconds:
                break
            signal.setitimer(signal.ITIMER_PROF, TIMEOUT_MARGIN_SECONDS + self.seconds[test])
            run_test(test)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call):
        """For a mutant, a failure needs no report, which would take longer than most tests."""
        if call.excinfo and multiprocessing.parent_process():
            signal.raise_signal(signal.SIGKILL)


@click.command(help=__doc__)
@click.argument("modules", metavar="[MODULE]...", nargs=-1)
@click.option(
    "--survivors-only", is_flag=True, help="Try only those that survived the previous run."
)
@click.option("--tests", multiple=True, default=TESTS, help="Run only these files of tests.")
@click.option("--timeout-seconds", default=float("inf"), help="Seconds of tests for each mutant.")
def main(modules, survivors_only, tests, timeout_seconds):
    os.chdir(CHECKOUT)
    sys.path.insert(0, str(CHECKOUT))  # ahead of the compiled package, whose code cannot change
    all_mutants = {
        item.name: item
        for path in sorted(ENGINE_DIRECTORY.rglob("*.py"))
        for item in generate_mutants(path)
    }
    listed = {
        line for line in EQUIVALENT_MUTANTS_PATH.read_text().splitlines() if line and line[0] != "#"
    }
    if unknown := set(modules) - {item.module for item in all_mutants.values()}:
        raise click.UsageError(f"the engine has nothing to change in {', '.join(unknown)}")
    selected = [item for item in all_mutants.values() if not modules or item.module in modules]
    unlisted = [item for item in selected if item.name not in listed]
    runner, start_time = MutationRunner(unlisted, survivors_only, timeout_seconds), time.monotonic()
    if pytest.main(["-q", "-s", "-k", TEST_FILTER, *tests], [runner]) != pytest.ExitCode.OK:
        raise click.ClickException("the tests must pass before the engine is changed")
    stale_names, survivor_count = sorted(listed - set(all_mutants)), len(runner.survivors)
    for name in stale_names:
        click.echo(f"listed, but no longer in the engine: {name}")
    click.echo(
        f"{len(selected)} mutants: {len(unlisted) - survivor_count} killed, "
        f"{len(selected) - len(unlisted)} listed as equivalent, {survivor_count} survived, "
        f"in {time.monotonic() - start_time:.0f} s."
    )
    sys.exit(bool(survivor_count or stale_names))


if __name__ == "__main__":
    main()
