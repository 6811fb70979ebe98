"""The monitor's stored history: past and active alarms, and drift by the hour."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct, field
from sqlalchemy import Connection, or_, select, update

from glasstree.service.store.database import SECONDS_PER_HOUR, Store, to_datetime
from glasstree.service.store.tables import alarm_periods, drift_history

AlarmSubject = Literal["recall", "precision", "drift", "threshold"]


class Alarm(Struct):
    """A failed check.

    For recall and precision, ``level`` is "alarm" if the whole confidence interval is below the minimum, and
    "warning" if only the point estimate is. Drift is always a "warning". For the threshold it is "alarm" if
    no score can reach it, and "warning" if an alert budget or a recall target is not fully in force.
    """

    __schema_name__ = "Alarm"

    subject: AlarmSubject = field(name="subject")
    level: Literal["warning", "alarm"] = field(name="level")
    message: str = field(name="message")


class AlarmPeriod(Alarm):
    """An alarm while one version was serving, with its first message. It has no end time while active."""

    __schema_name__ = "AlarmPeriod"

    model_version: int = field(name="model_version")
    start_time: datetime = field(name="since")
    end_time: datetime | None = field(name="until")


def record_alarms(store: Store, alarms: Sequence[Alarm], model_version: int, now: float) -> None:
    """End each active period that none of ``alarms`` continues, and start a period for each new alarm."""
    with store.open_connection() as connection:
        active_rows = connection.execute(
            select(alarm_periods).where(alarm_periods.c.end_time.is_(None))
        ).all()
    new_alarm_by_subject = {alarm.subject: alarm for alarm in alarms}
    ended_numbers = []
    for row in active_rows:
        alarm = new_alarm_by_subject.get(row.subject)
        # A threshold message identifies its cause. The other messages contain figures that keep changing.
        if (
            alarm is not None
            and (alarm.level, model_version) == (row.level, row.model_version)
            and (alarm.subject != "threshold" or alarm.message == row.message)
        ):
            del new_alarm_by_subject[row.subject]
        else:
            ended_numbers.append(row.number)
    if not ended_numbers and not new_alarm_by_subject:
        return
    with store.begin_transaction() as connection:
        has_ended = alarm_periods.c.number.in_(ended_numbers)
        connection.execute(update(alarm_periods).where(has_ended).values(end_time=now))
        for alarm in new_alarm_by_subject.values():
            statement = store.build_upsert(alarm_periods).values(
                subject=alarm.subject,
                level=alarm.level,
                message=alarm.message,
                model_version=model_version,
                start_time=now,
            )
            connection.execute(statement.on_conflict_do_nothing())  # Another worker may have started it.


def read_alarm_periods(connection: Connection, start_time: float) -> list[AlarmPeriod]:
    """Return the periods that are active or ended after ``start_time``, newest first."""
    columns = alarm_periods.c
    query = select(alarm_periods).where(or_(columns.end_time.is_(None), columns.end_time > start_time))
    return [
        AlarmPeriod(
            subject=row.subject,
            level=row.level,
            message=row.message,
            model_version=row.model_version,
            start_time=to_datetime(row.start_time),
            end_time=None if row.end_time is None else to_datetime(row.end_time),
        )
        for row in connection.execute(query.order_by(columns.number.desc()))
    ]


def record_drift(store: Store, max_psi: float, now: float) -> None:
    """Store ``max_psi`` for the hour that contains ``now``, unless that hour already has a value."""
    unix_hour = int(now // SECONDS_PER_HOUR)
    with store.open_connection() as connection:
        if connection.execute(select(drift_history).where(drift_history.c.unix_hour == unix_hour)).first():
            return
    statement = store.build_upsert(drift_history).values(unix_hour=unix_hour, max_psi=max_psi)
    with store.begin_transaction() as connection:
        connection.execute(statement.on_conflict_do_nothing())


def read_drift_history(connection: Connection, start_time: float) -> dict[int, float]:
    """Return the stored PSI of each hour that begins after ``start_time``, keyed by that Unix time."""
    query = select(drift_history).where(drift_history.c.unix_hour > start_time // SECONDS_PER_HOUR)
    return {unix_hour * SECONDS_PER_HOUR: max_psi for unix_hour, max_psi in connection.execute(query)}
