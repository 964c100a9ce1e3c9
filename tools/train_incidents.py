"""Rebuilds models/incidents from simulated vehicles: `make models`."""

from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from gatewayd.cloud.classify.classifier import CLASSES
from gatewayd.cloud.classify.training import EXAMPLES_FILE, train_classifier
from gatewayd.common.files import open_atomic, write_atomic
from gatewayd.telemetry.latent import build_feature_matrix
from tools.incident_examples import generate_examples

VEHICLE_COUNT = 150
OUTPUT_DIRECTORY = Path(__file__).parent.parent / "models" / "incidents"


def main():
    with ProcessPoolExecutor() as pool:
        examples = [
            example
            for batch in pool.map(generate_examples, range(VEHICLE_COUNT))
            for example in batch
        ]
    rows = build_feature_matrix([event for event, _ in examples]).astype(np.float16)
    labels = np.array([CLASSES.index(name) for _, name in examples], np.int8)
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with open_atomic(OUTPUT_DIRECTORY / EXAMPLES_FILE) as file:
        np.savez_compressed(file, rows=rows, labels=labels)
    classifier = train_classifier(rows.astype(np.float32), labels.astype(int))
    for name, content in classifier.files.items():
        write_atomic(OUTPUT_DIRECTORY / name, content)
    print(f"trained on {dict(Counter(name for _, name in examples))}")


if __name__ == "__main__":
    main()
