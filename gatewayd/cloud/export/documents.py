"""The JSON objects of the API, the webhook and `cloud incidents --json`."""

from datetime import UTC, datetime

from msgspec import Struct, field

from gatewayd.cloud.store.campaigns import Campaign
from gatewayd.cloud.store.fleet import Vehicle
from gatewayd.cloud.store.incidents import Incident, State
from gatewayd.telemetry.events import Event, Severity, Source
from gatewayd.telemetry.protocol import Status

# The year 2000. An earlier timestamp is an offset into a log, or from a clock that was never set.
MIN_CALENDAR_TIME = 946_684_800


class IncidentDocument(Struct):
    """An incident, with its latest event."""

    incident: str
    vehicle: str
    severity: Severity
    label: str = field(name="class")
    predicted: str
    probability: float
    state: State
    received: datetime
    acknowledged_by: str | None
    corrected_by: str | None
    campaign: str
    event: Event


class VehicleDocument(Struct):
    """A vehicle, with its latest status."""

    vehicle: str
    online: bool
    under_attack: bool
    last_status: datetime | None
    expected_model: str | None
    expected_mode: str | None
    status: Status | None


class CampaignDocument(Struct):
    """The incidents that share a class, a finding and their main targets."""

    campaign: str
    source: Source
    severity: Severity
    label: str = field(name="class")
    finding: str
    targets: list[str]
    vehicles: int
    incidents: int
    unacknowledged: int
    first_received: datetime
    last_received: datetime


def is_calendar_time(timestamp: float) -> bool:
    return timestamp >= MIN_CALENDAR_TIME


def describe_incident(incident: Incident) -> IncidentDocument:
    return IncidentDocument(
        incident=incident.incident,
        vehicle=incident.vehicle,
        severity=incident.severity,
        label=incident.label,
        predicted=incident.predicted,
        probability=round(incident.probability, 4),
        state=incident.state,
        received=datetime.fromtimestamp(incident.arrived / 1e9, UTC),
        acknowledged_by=incident.acknowledged_by if incident.acknowledged else None,
        corrected_by=incident.corrected_by,
        campaign=incident.campaign,
        event=incident.event,
    )


def describe_vehicle(vehicle: Vehicle) -> VehicleDocument:
    has_time = is_calendar_time(vehicle.seen)
    return VehicleDocument(
        vehicle=vehicle.name,
        online=vehicle.online,
        under_attack=vehicle.under_attack,
        last_status=datetime.fromtimestamp(vehicle.seen, UTC) if has_time else None,
        expected_model=vehicle.expected_model,
        expected_mode=vehicle.expected_mode,
        status=vehicle.status,
    )


def describe_campaign(campaign: Campaign) -> CampaignDocument:
    return CampaignDocument(
        campaign=campaign.id,
        source="flow" if campaign.source == "flow" else "can",
        severity=campaign.severity,
        label=campaign.label,
        finding=campaign.finding,
        targets=campaign.targets.split(),
        vehicles=campaign.vehicle_count,
        incidents=campaign.incident_count,
        unacknowledged=campaign.open_count,
        first_received=datetime.fromtimestamp(campaign.first_arrived / 1e9, UTC),
        last_received=datetime.fromtimestamp(campaign.last_arrived / 1e9, UTC),
    )
