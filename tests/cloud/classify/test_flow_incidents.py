import random

from support.cli import run_gatewayd
from support.cloud import Server, list_incidents, make_event


def write_flows_csv(path, labels):
    rng = random.Random(0)
    lines = ["Source IP,Destination IP,Flow Duration,Total Fwd Packets,Flow Bytes/s,Label"]
    for label in labels:
        size = {"BENIGN": (1e3, 10, 1e3), "DDoS": (10, 1e4, 1e7), "PortScan": (1e7, 1e-2, 1)}[label]
        numbers = ",".join(f"{typical * rng.uniform(1, 2):.4f}" for typical in size)
        lines.append(f"10.0.0.1,10.0.0.2,{numbers},{label}")
    path.write_text("\n".join(lines) + "\n")
    return path


def test_flow_incidents_are_classified_by_their_own_model(tmp_path):
    model = tmp_path / "model"
    training = write_flows_csv(
        tmp_path / "training.csv", ["BENIGN", "BENIGN", "DDoS", "PortScan"] * 150
    )
    run_gatewayd("flows", "learn", training, "--model", model)
    with Server(tmp_path, "--flow-model", model) as server:
        uplink = "--mqtt", server.wait_for_log(r"Broker: +(\S+)")[1], "--state", tmp_path / "state"
        observed = write_flows_csv(tmp_path / "observed.csv", ["DDoS"] * 200)
        run_gatewayd(
            "flows", "watch", observed, "--model", model, "--vehicle", "van.flows", *uplink
        )
        server.send_events(
            "van", make_event("on-can"), make_event("other-model", source="flow", encoder="other")
        )
    documents = list_incidents(server.db)
    others, flows = documents[:2], documents[2:]
    assert {(item["vehicle"], item["class"]) for item in others} == {("van", "unknown")}
    assert {(item["vehicle"], item["class"]) for item in flows} == {("van.flows", "ddos")}
    assert sum(item["event"]["count"] for item in flows) == 200
