"""Times simulate, inject, evaluate and report, on six minutes of traffic and on an hour."""

import shlex
from pathlib import Path
from tempfile import TemporaryDirectory

from gatewayd.cli.evaluate import EXIT_NOT_READY
from gatewayd.shipped import MODELS_DIR
from tools.bench.measure import GATEWAYD_COMMAND, measure_cost, print_result

TYPICAL_SECONDS, GROWTH_FACTOR = 360, 10
SECONDS_PER_ATTACK = 60
ATTACK_KINDS = ("spoof", "garble", "flood", "replay", "flam", "plateau")


def build_commands(directory: Path, seconds: int) -> dict[str, list[object]]:
    drive, attacked, model = directory / "drive.log", directory / "attacked.log", MODELS_DIR / "car"
    attack_count = seconds // SECONDS_PER_ATTACK
    attacks = [
        f"--attack={ATTACK_KINDS[index % len(ATTACK_KINDS)]}" for index in range(attack_count)
    ]
    return {
        "simulate": ["simulate", "--seconds", seconds, "--seed", 7, "-o", drive],
        "inject": ["inject", drive, *attacks, "-o", attacked],
        "report": ["report", attacked, "--model", model, "-o", directory / "report.html"],
        "evaluate --model": ["evaluate", drive, "--model", model],
        "evaluate, with learning": ["evaluate", drive],
    }


def format_shell_line(arguments: list[object]) -> str:
    command = shlex.join(map(str, [*GATEWAYD_COMMAND, *arguments]))
    return f"{command} || [ $? = {EXIT_NOT_READY} ]"


def main() -> None:
    with TemporaryDirectory() as scratch:
        typical, large = (
            {
                name: measure_cost(format_shell_line(arguments), 1)
                for name, arguments in build_commands(Path(scratch), seconds).items()
            }
            for seconds in (TYPICAL_SECONDS, GROWTH_FACTOR * TYPICAL_SECONDS)
        )
    for name, cost in large.items():
        label = f"{name}: an hour, beside six minutes"
        print_result(label, cost.seconds, typical[name].seconds, within=GROWTH_FACTOR)
        print_result(
            "  its memory", cost.megabytes, typical[name].megabytes, unit="MB", within=GROWTH_FACTOR
        )


if __name__ == "__main__":
    main()
