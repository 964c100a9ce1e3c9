"""How well incidents are classified: on real vehicles, and for a kind held out of training."""

import csv
import gzip
import os
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from gatewayd.cloud.classify.classifier import CLASSES, load_shipped_classifier
from gatewayd.cloud.classify.training import load_shipped_examples, train_classifier
from gatewayd.methods.ensemble import CONFIDENCE_THRESHOLD, UNKNOWN
from gatewayd.telemetry.events import decode_event
from tools.bench.measure import GATEWAYD_COMMAND, measure_cost, print_result
from tools.incident_examples import CLASS_OF_KIND

TOLERANCE_SECONDS = 0.5  # by which an incident may miss its episode


class Episode(NamedTuple):
    log: Path
    name: str
    start: float
    end: float
    ids: frozenset[str]

    def matches_event(self, event):
        """An attack must overlap it in time; a suspect must also target one of its IDs."""
        during = (
            self.start - TOLERANCE_SECONDS <= event.began + event.duration
            and event.began <= self.end
        )
        return during and (event.severity == "attack" or event.targets[0].id in self.ids)


def read_episodes(log):
    with gzip.open(log, "rt") as text:
        lines = text.readlines()
    frames = defaultdict(list)
    with gzip.open(str(log).replace(".log.gz", ".truth.csv.gz"), "rt") as truth:
        for row in csv.DictReader(truth):
            timestamp, _, body = lines[int(row["frame"])].split()
            frames[row["episode"], row["kind"]].append((float(timestamp[1:-1]), body.split("#")[0]))
    return [
        Episode(log, CLASS_OF_KIND[kind], min(times), max(times), frozenset(ids))
        for (_, kind), matching in frames.items()
        for times, ids in [zip(*matching, strict=True)]
    ]


def run_gatewayd(*arguments):
    subprocess.run([*GATEWAYD_COMMAND, *arguments], check=True, capture_output=True)


def collect_incidents(vehicles, scratch):
    """The last event of each incident that matches an episode, with that episode."""
    found, total = [], 0
    for vehicle in sorted(vehicles.iterdir()):
        truths = sorted(vehicle.glob("*.truth.csv.gz"))
        model, events = scratch / vehicle.name, scratch / "events.jsonl"
        if truths:
            run_gatewayd("learn", *sorted(vehicle.glob("learn/*.log.gz")), "--model", model)
        for truth in truths:
            log = truth.with_name(truth.name.replace(".truth.csv.gz", ".log.gz"))
            run_gatewayd("--replay", log, "--model", model, "--events", events)
            episodes = read_episodes(log)
            total += len(episodes)
            for event in map(decode_event, events.read_bytes().splitlines()):
                matching = [episode for episode in episodes if episode.matches_event(event)]
                if matching and event.phase == "end":
                    found.append((event, min(matching, key=lambda e: abs(e.start - event.began))))
    return found, total


def print_confusion_matrix(title, truths, names):
    pairs = Counter(zip(truths, names, strict=True))
    print(f"\n{title}\n{'':12}", *(f"{name:>10}" for name in (*CLASSES, UNKNOWN)))
    for truth in (name for name in CLASSES if name in truths):
        print(f"{truth:12}", *(f"{pairs[truth, name]:10}" for name in (*CLASSES, UNKNOWN)))
    accuracy = sum(pairs[name, name] for name in CLASSES) / len(truths)
    print_result(
        f"of {len(truths)} incidents, misclassified or unknown",
        100 * (1 - accuracy),
        unit="%",
        under=5,
    )
    wrong = sum(n for (truth, name), n in pairs.items() if name not in (truth, UNKNOWN))
    print_result("misclassified with confidence", 100 * wrong / len(truths), unit="%", under=2)


def measure_held_out_classes():
    print("\nA kind held out of training, on simulated vehicles")
    rows, labels = load_shipped_examples()
    for label, name in enumerate(CLASSES[:-1]):
        others = labels != label
        confidence = (
            train_classifier(rows[others], labels[others])
            .predict_probabilities(rows[~others])
            .max(axis=1)
        )
        fraction = (confidence > CONFIDENCE_THRESHOLD).mean()
        print_result(f"{name}: given a name, and not `unknown`", 100 * fraction, unit="%", under=50)


def main():
    if "GATEWAYD_DATA" not in os.environ:
        sys.exit("skipped: GATEWAYD_DATA does not name a directory of real captures")
    with tempfile.TemporaryDirectory() as scratch:
        found, total = collect_incidents(
            Path(os.environ["GATEWAYD_DATA"], "vehicles"), Path(scratch)
        )
    classifier = load_shipped_classifier()
    events = [event for event, _ in found]
    print(f"{len({episode for _, episode in found})} of {total} episodes raised an incident")
    for severities in (["attack"], ["attack", "suspect"]):
        selected = [(event, episode) for event, episode in found if event.severity in severities]
        names = [name for name, _ in classifier.classify([event for event, _ in selected])]
        print_confusion_matrix(
            f"Severity {' or '.join(severities)}", [e.name for _, e in selected], names
        )
    measure_held_out_classes()
    batch = (events * 500)[:500]
    print_result(
        "classification, in batches of 500",
        measure_cost(lambda: classifier.classify(batch)).cpu_seconds * 2000,
        unit="µs",
    )


if __name__ == "__main__":
    main()
