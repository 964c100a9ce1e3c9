"""AM-DDAE's speed beside the paper's, and `flows watch` beside pandas only reading its input."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from gatewayd.lab.masquerades import scale_payloads
from gatewayd.methods.am_ddae import train_deployed, train_published
from gatewayd.methods.nn.runtime import OnnxSession
from gatewayd.sim.traffic import simulate_traffic
from tools.bench.measure import GATEWAYD_COMMAND, measure_cost, print_result

PAPER_ROWS, PAPER_SECONDS = 175_000, 0.1455
SINGLE_CALL_COUNT = 20_000
TYPICAL_FLOW_COUNT = 50_000
COLUMN_COUNT = 78  # as many as CICFlowMeter writes
DISTINCT_FLOW_COUNT = 5000


def measure_repair() -> list[bool]:
    payloads = np.resize(scale_payloads(simulate_traffic(30)), (PAPER_ROWS, 8))
    sample = payloads[:4000]
    changes = np.diff(sample, axis=0)
    published = OnnxSession(train_published(sample, sample)[0].to_onnx())
    deployed = OnnxSession(train_deployed(changes, np.abs(changes)).to_onnx())
    predict, row = deployed.create_row_predictor(), changes[0].tolist()
    singles = measure_cost(lambda: [predict(row) for _ in range(SINGLE_CALL_COUNT)])
    return [
        *(
            print_result(
                f"AM-DDAE {name}, {PAPER_ROWS:,} rows (peer: the paper)",
                measure_cost(lambda session=session: session.run(payloads), 5).seconds,
                PAPER_SECONDS,
                faster=2,
            )
            for name, session in (("as published", published), ("as deployed", deployed))
        ),
        print_result(
            "AM-DDAE as deployed, one row", 1e6 * singles.seconds / SINGLE_CALL_COUNT, unit="us"
        ),
    ]


def write_flows(path: Path, flow_count: int) -> None:
    """Columns derived from a few latent variables. In one flow in ten, an attack skews some."""
    random = np.random.default_rng(0)
    logarithms = random.normal(size=(DISTINCT_FLOW_COUNT, 6)) @ random.normal(
        size=(6, COLUMN_COUNT)
    )
    attacks = np.arange(DISTINCT_FLOW_COUNT) % 10 == 0
    logarithms[attacks, :10] += 5
    labels = np.where(attacks, "DoS", "BENIGN")
    lines = [
        f"10.0.0.{index % 9},{','.join(f'{value:.6g}' for value in np.exp(values))},{label}\n"
        for index, (values, label) in enumerate(zip(logarithms, labels, strict=True))
    ]
    with path.open("w") as file:
        file.write(f"Dst IP,{','.join(f'Measure {n}' for n in range(COLUMN_COUNT))},Label\n")
        for _ in range(flow_count // DISTINCT_FLOW_COUNT):
            file.writelines(lines)


def measure_flows(scratch: Path) -> list[bool]:
    model, csv, met = scratch / "model", scratch / "flows.csv", []
    for flow_count in (TYPICAL_FLOW_COUNT, 10 * TYPICAL_FLOW_COUNT):
        write_flows(csv, flow_count)
        learning = measure_cost([*GATEWAYD_COMMAND, "flows", "learn", csv, "--model", model], 1)
        ours = measure_cost([*GATEWAYD_COMMAND, "flows", "watch", csv, "--model", model])
        peer = measure_cost(
            [sys.executable, "-c", "import pandas, sys; pandas.read_csv(sys.argv[1])", csv]
        )
        met += [
            print_result(f"flows learn, {flow_count:,} flows", learning.seconds),
            print_result("  its memory", learning.megabytes, unit="MB"),
            print_result(
                f"flows watch, {flow_count:,} flows (peer: pandas reading)",
                ours.seconds,
                peer.seconds,
            ),
            print_result("  its memory", ours.megabytes, peer.megabytes, unit="MB"),
        ]
    return met


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        sys.exit(not all(measure_flows(Path(directory)) + measure_repair()))
