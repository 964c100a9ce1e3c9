"""Maps an incident to an OCSF Detection Finding, for a SIEM."""

from typing import Any

from gatewayd import __version__
from gatewayd.cloud.export.documents import is_calendar_time
from gatewayd.cloud.store.incidents import Incident

OCSF_VERSION = "1.8.0"
CLASS_UID = 2004
ACTIVITIES = {"start": (1, "Create"), "update": (2, "Update"), "end": (3, "Close")}
SEVERITIES = {"suspect": (2, "Low"), "attack": (4, "High")}
STATUSES = {False: (1, "New"), True: (2, "In Progress")}  # by whether it is acknowledged
ACTIONS = {"pass": (3, "Observed"), "drop": (2, "Denied"), "repair": (4, "Modified")}
DISPOSITIONS = {"pass": (15, "Detected"), "drop": (6, "Dropped"), "repair": (11, "Corrected")}


def build_finding(incident: Incident) -> dict[str, Any]:
    event = incident.event
    action = "pass" if event.mode == "shadow" else event.action
    activity_id, activity_name = ACTIVITIES[event.phase]
    finding: dict[str, Any] = {
        "category_uid": 2,
        "category_name": "Findings",
        "class_uid": CLASS_UID,
        "class_name": "Detection Finding",
        "activity_id": activity_id,
        "activity_name": activity_name,
        "type_uid": CLASS_UID * 100 + activity_id,
        "time": _to_milliseconds(incident.updated),
        "message": event.summary,
        "confidence_score": int(incident.probability * 100),
        "is_alert": incident.severity == "attack",
        "metadata": {
            "version": OCSF_VERSION,
            "profiles": ["host", "security_control"],
            "product": {"name": "gatewayd", "vendor_name": "gatewayd", "version": __version__},
            "uid": f"{incident.vehicle}/{event.id}",
            "correlation_uid": incident.campaign,
            "sequence": event.sequence,
        },
        "finding_info": {
            "uid": f"{incident.vehicle}/{incident.incident}",
            "title": f"{incident.label} on {incident.vehicle}",
            "desc": event.summary,
            "types": [incident.label],
            "created_time": incident.arrived // 10**6,
            "modified_time": _to_milliseconds(incident.updated),
        },
        "device": {"type_id": 99, "type": "Vehicle", "uid": incident.vehicle},
        "evidences": [{"name": item.reason, "data": item} for item in event.evidence],
        "unmapped": {
            "source": event.source,
            "mode": event.mode,
            "model": event.model,
            "state": incident.state,
            "flagged_count": event.count,
            "targets": event.targets,
            "signal": event.signal,
        },
    }
    for name, (identifier, caption) in {
        "severity": SEVERITIES[incident.severity],
        "status": STATUSES[incident.acknowledged],
        "action": ACTIONS[action],
        "disposition": DISPOSITIONS[action],
    }.items():
        finding |= {f"{name}_id": identifier, name: caption}
    if is_calendar_time(event.began):
        finding["start_time"] = _to_milliseconds(event.began)
        finding["end_time"] = _to_milliseconds(event.began + event.duration)
    return finding


def _to_milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
