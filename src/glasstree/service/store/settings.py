"""The settings that all workers share, and the audit log of their changes."""

import getpass
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct, field
from sqlalchemy import Connection, Row, Select, insert, select, update

from glasstree.errors import InputError
from glasstree.service.errors import ConflictError
from glasstree.service.store import tables
from glasstree.service.store.database import Store, encode_json, to_datetime
from glasstree.service.validation import format_validation_error
from glasstree.stored_messages import format_message

Fraction = Annotated[float, Meta(ge=0, le=1)]
AlertsPerDay = Annotated[float, Meta(gt=0, le=1e9)]
WindowDays = Annotated[int, Meta(ge=1, le=90)]
LabelDelayDays = Annotated[int, Meta(ge=1, le=365)]
RetrainingFrequency = Literal["weekly", "monthly"]


class RetrainingSchedule(Struct, frozen=True, omit_defaults=True):
    """How often to retrain, and the options of ``glasstree retrain`` to use."""

    __schema_name__ = "Plan"

    frequency: RetrainingFrequency = field(name="every")
    data_path: str | None = field(default=None, name="data")
    # Keyword arguments of ReadOptions.
    read_options: dict[str, Any] = field(default_factory=dict, name="reading")
    max_age_days: int | None = field(default=None, name="days")
    promote: bool = field(default=True, name="promote")


class Settings(Struct, frozen=True, kw_only=True):
    """One revision of the service's settings.

    If ``alerts_per_day`` or ``recall_target`` is set, ``adjust_threshold`` updates ``threshold`` to meet it.
    Otherwise the threshold is fixed. It is None for a model that is not a binary classifier.
    """

    __schema_name__ = "Settings"

    model_version: int | None = field(default=None, name="model_version")
    threshold: float | None = field(default=None, name="threshold")
    alerts_per_day: AlertsPerDay | None = field(default=None, name="alerts_per_day")
    recall_target: Fraction | None = field(default=None, name="recall_target")
    audit_rate: Fraction = field(default=0.01, name="audit_rate")
    window_days: WindowDays = field(default=7, name="window_days")
    # The user asserts that every positive is reported within this many days of its decision.
    label_delay_days: LabelDelayDays | None = field(default=None, name="outcome_days")
    min_recall: Fraction | None = field(default=None, name="recall_floor")
    min_precision: Fraction | None = field(default=None, name="precision_floor")
    retraining_schedule: RetrainingSchedule | None = field(default=None, name="retrain")
    next_retraining_at: datetime | None = field(default=None, name="retrain_at")


_SETTING_FIELDS = msgspec.structs.fields(Settings)


class AuditLogEntry(Struct):
    """One update of the settings. ``changes`` maps each changed JSON key to its old and new values."""

    __schema_name__ = "Change"

    revision: int = field(name="revision")
    created_at: datetime = field(name="at")
    actor: str = field(name="who")
    reason: str = field(name="why")
    changes: dict[str, tuple[Any, Any]] = field(name="moves")


class Precondition(NamedTuple):
    """The state that the author of a change saw. A field that is None is not checked."""

    model_version: int | None = None
    revision: int | None = None


NO_PRECONDITION = Precondition()


@dataclass
class SettingsTransaction:
    """Uncommitted settings, locked against other writers until the transaction on ``connection`` ends.

    ``reason`` goes into the audit log, and may be reassigned before the commit.
    """

    connection: Connection
    revision: int  # Before this transaction.
    settings: Settings
    reason: str

    def check_precondition(self, precondition: Precondition, setting_names: Collection[str] = ()) -> None:
        """Raise ``ConflictError`` unless the settings are as ``precondition`` expects.

        Call it before ``set_values``, with the Python names of the settings that will be set. A revision
        later than the expected one conflicts only if it changed the champion or one of those settings.
        """
        if precondition.model_version not in (None, self.settings.model_version):
            raise ConflictError(
                format_message(
                    "The request expects version {model_version}, but version {other_model_version} is "
                    "serving.",
                    model_version=precondition.model_version,
                    other_model_version=self.settings.model_version,
                )
            )
        if precondition.revision is None:
            return
        if precondition.revision > self.revision:
            raise ConflictError(
                format_message(
                    "The request expects revision {revision} of the settings, but the latest is "
                    "{other_revision}.",
                    revision=precondition.revision,
                    other_revision=self.revision,
                )
            )
        checked_names = {"model_version", *setting_names}
        if self.settings.alerts_per_day or self.settings.recall_target:
            checked_names.discard("threshold")  # The service itself adjusts it to the objective.
        checked_keys = [setting.encode_name for setting in _SETTING_FIELDS if setting.name in checked_names]
        later_entries = _select_audit_log().where(tables.audit_log.c.revision > precondition.revision)
        for entry in map(_build_audit_log_entry, self.connection.execute(later_entries).all()):
            if changed_key := next((key for key in checked_keys if key in entry.changes), None):
                raise ConflictError(_format_conflicting_change(entry, changed_key))

    def set_values(self, **values: object) -> None:
        """Replace fields of ``settings`` by Python name. Raises ``InputError`` for an invalid value."""
        # replace() does not validate. convert() does, but takes JSON keys.
        unvalidated = msgspec.structs.replace(self.settings, **values)
        values_by_json_key = {
            setting.encode_name: getattr(unvalidated, setting.name) for setting in _SETTING_FIELDS
        }
        try:
            self.settings = msgspec.convert(values_by_json_key, Settings)
        except msgspec.ValidationError as error:
            raise InputError(
                format_message(
                    "A setting is out of range. {error}", error=format_validation_error(str(error))
                )
            ) from None


def _format_conflicting_change(entry: AuditLogEntry, json_key: str) -> str:
    old_value, new_value = ("none" if value is None else value for value in entry.changes[json_key])
    setting = json_key.replace("_", " ")
    return format_message(
        "In the meantime {actor} changed the {setting} from {old_value} to {new_value}, at "
        "{created_at:%Y-%m-%d %H:%M} UTC.",
        actor=entry.actor,
        setting=setting,
        old_value=old_value,
        new_value=new_value,
        created_at=entry.created_at,
    )


def read_settings(connection: Connection) -> tuple[int, Settings]:
    """Return the current revision and its settings. A new store has revision 0 and the defaults."""
    row = connection.execute(select(tables.settings)).first()
    if row is None:
        return 0, Settings()
    return row.revision, msgspec.json.decode(row.json, type=Settings)


def read_settings_revision(connection: Connection) -> int | None:
    """Return the current revision without decoding the settings, or None in a new store."""
    revision: int | None = connection.exec_driver_sql("SELECT revision FROM settings").scalar()
    return revision


def load_settings(store: Store) -> Settings:
    """Return the current settings, using a new connection."""
    with store.open_connection() as connection:
        _, settings = read_settings(connection)
    return settings


@contextmanager
def begin_settings_transaction(store: Store, actor: str, reason: str = "") -> Iterator[SettingsTransaction]:
    """Lock the settings, and commit any changed values with a new revision and an audit log entry.

    Nothing else writes the settings, so every change is logged.
    """
    with store.begin_transaction() as connection:
        if not store.sqlite_path:  # Blocks writers but not readers. SQLite already holds its write lock.
            connection.exec_driver_sql("LOCK TABLE settings IN EXCLUSIVE MODE")
        revision, old_settings = read_settings(connection)
        transaction = SettingsTransaction(
            connection=connection, revision=revision, settings=old_settings, reason=reason
        )
        yield transaction

        if changes := _diff_settings(old_settings, transaction.settings):
            statement = insert(tables.settings) if revision == 0 else update(tables.settings)
            connection.execute(
                statement.values(revision=revision + 1, json=encode_json(transaction.settings))
            )
            connection.execute(
                insert(tables.audit_log).values(
                    revision=revision + 1,
                    created_at=store.clock(),
                    actor=actor,
                    reason=transaction.reason,
                    changes_json=encode_json(changes),
                )
            )


def _diff_settings(old_settings: Settings, new_settings: Settings) -> dict[str, tuple[object, object]]:
    """Return the old and new value of each setting that differs, by JSON key."""
    old_values = msgspec.to_builtins(old_settings)
    new_values = msgspec.to_builtins(new_settings)
    return {key: (old_values[key], value) for key, value in new_values.items() if old_values[key] != value}


def update_settings(
    store: Store, actor: str, reason: str = "", precondition: Precondition = NO_PRECONDITION, **values: object
) -> Settings:
    """Set fields of ``Settings`` by Python name in one transaction, and return the new settings."""
    with begin_settings_transaction(store, actor, reason) as transaction:
        transaction.check_precondition(precondition, values)
        transaction.set_values(**values)
    return transaction.settings


def list_audit_log(store: Store, limit: int = 100, offset: int = 0) -> list[AuditLogEntry]:
    """Return one page of the audit log, newest first."""
    with store.open_connection() as connection:
        rows = connection.execute(_select_audit_log().limit(limit).offset(offset)).all()
    return [_build_audit_log_entry(row) for row in rows]


def _select_audit_log() -> Select[Any]:
    return select(tables.audit_log).order_by(tables.audit_log.c.revision.desc())


def _build_audit_log_entry(row: Row[Any]) -> AuditLogEntry:
    return AuditLogEntry(
        revision=row.revision,
        created_at=to_datetime(row.created_at),
        actor=row.actor,
        reason=row.reason,
        changes=msgspec.json.decode(row.changes_json),
    )


def get_current_user() -> str:
    """Return the operating system's user name, which is the actor for changes made by a command."""
    try:
        return getpass.getuser()
    except KeyError, OSError:  # A container's user id may have no name.
        return format_message("the command line")
