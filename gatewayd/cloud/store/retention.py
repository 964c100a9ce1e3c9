"""Deletes data that is older than the retention period."""

import sqlalchemy as sa

from gatewayd.cloud.store.indexing import update_index
from gatewayd.cloud.store.inventory_counts import COUNTED_COLUMNS, update_counts
from gatewayd.cloud.store.search import plan_state_scans
from gatewayd.cloud.store.tables import (
    events,
    incidents,
    notes,
    rejected_messages,
    vehicle_history,
    vehicle_statuses,
    vehicles,
)

DELETE_BATCH_SIZE = 500  # small enough that workers never wait long for the write lock


def delete_expired_batch(database: sa.Engine, cutoff_time: float) -> int:
    """Returns the number of incidents deleted. Corrected ones are kept for `cloud train`."""
    columns = incidents.c
    is_expired = (columns.updated < cutoff_time) & columns.corrected_by.is_(None)
    # `arrived` is indexed and `updated` is not, so this condition avoids a table scan.
    arrived_early = columns.arrived < int(cutoff_time * 1e9)
    scans = sa.or_(*(sa.and_(*scan, arrived_early) for scan in plan_state_scans({})))
    query = sa.select(columns.vehicle, columns.incident).where(scans, is_expired)
    query = query.limit(DELETE_BATCH_SIZE).with_for_update(skip_locked=True)
    with database.begin() as connection:
        keys = connection.execute(query).all()
        if keys:
            for table in (events, incidents, notes):
                connection.execute(
                    table.delete().where(
                        table.c.vehicle == sa.bindparam("vehicle"),
                        table.c.incident == sa.bindparam("incident"),
                    ),
                    [key._asdict() for key in keys],
                )
            update_index(connection, [tuple(key) for key in keys])
        else:
            has_incidents = sa.exists().where(columns.vehicle == vehicles.c.name)
            is_silent = vehicles.c.seen < cutoff_time
            deletion = vehicles.delete().where(is_silent, ~has_incidents)
            update_counts(connection, connection.execute(deletion.returning(*COUNTED_COLUMNS)), [])
            has_vehicle = sa.exists().where(vehicles.c.name == vehicle_statuses.c.name)
            connection.execute(vehicle_statuses.delete().where(~has_vehicle))
            connection.execute(vehicle_history.delete().where(vehicle_history.c.time < cutoff_time))
            is_old = rejected_messages.c.received < cutoff_time
            connection.execute(rejected_messages.delete().where(is_old))
    return len(keys)
