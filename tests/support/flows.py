"""Synthetic flows with the columns of real exports."""

import numpy as np

MEASUREMENTS = [
    "Flow Duration",
    "Fwd Packets",
    "Flow Bytes/s",
    "Packet Mean",
    "Idle Max",
    "SYN Count",
]
HEADER = ["id", "Dst IP", "Timestamp", "proto", *MEASUREMENTS, "attack_cat", "label"]
SKEWED_COLUMNS = {"Normal": [], "DoS": [1, 2], "Scan": [5], "Exploit": [0, 3]}


def generate_flow_rows(row_count, seed=0, classes=("Normal", "Normal", "DoS", "Scan", "Exploit")):
    """The measurements share one latent factor, and each attack class skews some of them."""
    rng = np.random.default_rng(seed)
    rows = []
    for index in range(row_count):
        class_name = classes[index % len(classes)]
        logarithms = 5 + rng.normal() + 0.1 * rng.normal(size=len(MEASUREMENTS))
        logarithms[SKEWED_COLUMNS[class_name]] += 4
        identifiers = [
            str(index),
            f"10.0.0.{list(SKEWED_COLUMNS).index(class_name)}",
            f"day {class_name}",
        ]
        measurements = [f"{value:.3f}" for value in np.exp(logarithms)]
        protocol = rng.choice(["tcp", "udp"])
        rows.append(
            [*identifiers, protocol, *measurements, class_name, str(int(class_name != "Normal"))]
        )
    return rows


def format_flow_csv(rows, header=HEADER, separator=","):
    return "".join(separator.join(row) + "\n" for row in [header, *rows])


def write_flows(path, rows, header=HEADER):
    path.write_text(format_flow_csv(rows, header))
    return path
