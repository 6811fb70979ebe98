"""The stored model versions, and the choice of champion: the version that is being served."""

import hashlib
from datetime import datetime

from msgspec import Struct, field
from sqlalchemy import Connection, delete, insert, select, update

from glasstree.errors import InputError, format_value_list
from glasstree.model.alerts import get_threshold_rule
from glasstree.model.model import Model
from glasstree.model.serialization import deserialize_model, serialize_model
from glasstree.service.errors import ConflictError, NotFoundError
from glasstree.service.store.database import Store, to_datetime
from glasstree.service.store.settings import (
    NO_PRECONDITION,
    Precondition,
    Settings,
    SettingsTransaction,
    begin_settings_transaction,
    read_settings,
)
from glasstree.service.store.tables import champion_stack, models
from glasstree.stored_messages import format_message


class ModelVersion(Struct):
    """A stored model's metadata. ``tables.models`` describes the fields."""

    __schema_name__ = "Version"

    version: int = field(name="version")
    created_at: datetime = field(name="at")
    source: str = field(name="source")
    is_champion: bool = field(name="is_champion")
    previous_version: int | None = field(name="replaced")
    trained_through: datetime | None = field(name="trained_through")


def register_model(store: Store, model: Model, source: str, actor: str) -> tuple[int, Settings]:
    """Store ``model`` as the champion, and return its version and the resulting settings.

    If the store already has an identical model, nothing changes, so restarting the service with the same
    model file never undoes a retraining or a rollback.
    """
    with store.open_connection() as connection:
        if (stored_version := _find_identical_model(connection, model)) is not None:
            _, settings = read_settings(connection)
            return stored_version, settings
    with begin_settings_transaction(
        store, actor, format_message("Installed {source}", source=source)
    ) as transaction:
        version, is_new = add_model(transaction, model, source, store.clock())
        if is_new:
            set_champion(transaction, version)
    return version, transaction.settings


def promote_model(
    store: Store, version: int, actor: str, precondition: Precondition = NO_PRECONDITION
) -> Settings:
    """Make the stored ``version`` the champion, with the threshold that it last used."""
    with begin_settings_transaction(
        store, actor, format_message("Promoted version {version}", version=version)
    ) as transaction:
        transaction.check_precondition(precondition)
        set_champion(transaction, version)
    return transaction.settings


def roll_back_model(store: Store, actor: str, precondition: Precondition = NO_PRECONDITION) -> Settings:
    """Undo the latest promotion that has not been undone, so that each further call goes further back."""
    with begin_settings_transaction(store, actor) as transaction:
        transaction.check_precondition(precondition)
        champion_version = transaction.settings.model_version
        versions = _read_champion_stack(transaction.connection)
        if len(versions) < 2:
            raise ConflictError(
                format_message(
                    "Version {champion_version} replaced no model, so there is none to roll back to.",
                    champion_version=champion_version,
                )
            )
        transaction.reason = format_message(
            "Rolled back from version {champion_version}", champion_version=champion_version
        )
        transaction.connection.execute(
            delete(champion_stack).where(champion_stack.c.position == len(versions) - 1)
        )
        _serve_top_version(transaction, versions[:-1])
    return transaction.settings


def add_model(
    transaction: SettingsTransaction,
    model: Model,
    source: str,
    created_at: float,
    trained_through: float | None = None,
) -> tuple[int, bool]:
    """Store ``model`` without making it the champion. Return its version, and whether it is new.

    Raises ``ConflictError`` if its target or positive class differs from the champion's.
    """
    connection = transaction.connection
    model_json = serialize_model(model)
    digest = hashlib.sha256(model_json).hexdigest()
    existing_version = connection.scalar(select(models.c.version).where(models.c.digest == digest))
    if existing_version is not None:
        return existing_version, False
    if (champion_version := transaction.settings.model_version) is not None:
        _check_same_target(model, read_model(connection, champion_version))
    rule = get_threshold_rule(model)
    statement = insert(models).values(
        digest=digest,
        model_json=model_json,
        created_at=created_at,
        source=source,
        trained_through=trained_through,
        threshold=rule.threshold if rule else None,
    )
    return connection.execute(statement.returning(models.c.version)).scalar_one(), True


def set_champion(transaction: SettingsTransaction, version: int) -> None:
    """Make ``version`` the champion, or raise ``NotFoundError``."""
    if version == transaction.settings.model_version:
        return
    versions = _read_champion_stack(transaction.connection)
    transaction.connection.execute(insert(champion_stack).values(position=len(versions), version=version))
    _serve_top_version(transaction, [*versions, version])


def _read_champion_stack(connection: Connection) -> list[int]:
    """Return the versions that rollbacks would restore, oldest first, followed by the champion's."""
    return list(connection.scalars(select(champion_stack.c.version).order_by(champion_stack.c.position)))


def _serve_top_version(transaction: SettingsTransaction, versions: list[int]) -> None:
    """Put the last of ``versions``, the new champion stack, into the settings.

    Scores are not comparable between models, so the outgoing champion's threshold is saved with it and the
    incoming one's is restored.
    """
    connection = transaction.connection
    old_settings = transaction.settings
    version = versions[-1]
    update_new_champion = (
        update(models)
        .where(models.c.version == version)
        .values(previous_version=versions[-2] if len(versions) > 1 else None)
    )
    row = connection.execute(update_new_champion.returning(models.c.threshold)).first()
    if row is None:
        raise _make_not_found_error(version)
    update_old_champion = update(models).where(models.c.version == old_settings.model_version)
    connection.execute(update_old_champion.values(threshold=old_settings.threshold))
    transaction.set_values(model_version=version, threshold=row.threshold)


def read_model_json(connection: Connection, version: int) -> bytes:
    """Return the model file of ``version``, or raise ``NotFoundError``."""
    query = select(models.c.model_json).where(models.c.version == version)
    model_json: bytes | None = connection.scalar(query)
    if model_json is None:
        raise _make_not_found_error(version)
    return model_json


def read_model(connection: Connection, version: int) -> Model:
    return deserialize_model(read_model_json(connection, version), f"Version {version} in the store")


def read_trained_through(connection: Connection, version: int) -> float | None:
    """Return the time of the latest stored decision that ``version`` was trained on, if there is one."""
    query = select(models.c.trained_through).where(models.c.version == version)
    trained_through: float | None = connection.scalar(query)
    return trained_through


def get_champion_version(settings: Settings) -> int:
    """Return ``settings.model_version``, or raise ``InputError`` if the store has no model."""
    if settings.model_version is None:
        raise InputError("The store has no model yet. To add one, run `glasstree serve MODEL`.")
    return settings.model_version


def read_champion(connection: Connection) -> tuple[Settings, Model]:
    """Return the current settings and the model that they name."""
    _, settings = read_settings(connection)
    return settings, read_model(connection, get_champion_version(settings))


def list_model_versions(store: Store) -> list[ModelVersion]:
    """Return the metadata of every stored model, newest first."""
    metadata_columns = [column for column in models.c if column is not models.c.model_json]
    with store.open_connection() as connection:
        _, settings = read_settings(connection)
        rows = connection.execute(select(*metadata_columns).order_by(models.c.version.desc())).all()
    return [
        ModelVersion(
            version=row.version,
            created_at=to_datetime(row.created_at),
            source=row.source,
            is_champion=row.version == settings.model_version,
            previous_version=row.previous_version,
            trained_through=None if row.trained_through is None else to_datetime(row.trained_through),
        )
        for row in rows
    ]


def _find_identical_model(connection: Connection, model: Model) -> int | None:
    """Return the version of a stored model that equals ``model``, if there is one.

    Digests cannot settle this, because a stored file may be in an earlier version of the format.
    """
    model_json = serialize_model(model)
    versions = connection.scalars(select(models.c.version).order_by(models.c.version)).all()
    return next(
        (version for version in versions if serialize_model(read_model(connection, version)) == model_json),
        None,
    )


def _make_not_found_error(version: int) -> NotFoundError:
    return NotFoundError(
        format_message(
            "There is no model version {version}. GET /v1/models lists the stored versions.", version=version
        )
    )


def _check_same_target(model: Model, champion: Model) -> None:
    """Verdicts and outcomes are stored as booleans, so every version must have the same positive class."""
    model_target = _format_target(model)
    champion_target = _format_target(champion)
    if model_target != champion_target:
        raise ConflictError(
            f"The model predicts {model_target}, but the store serves {champion_target}. "
            "Use a separate store for it, with --store."
        )


def _format_target(model: Model) -> str:
    if rule := get_threshold_rule(model):
        detail = f"alerts on {rule.positive!r}"
    elif model.is_regression:
        detail = "regression"
    else:
        detail = format_value_list(model.classes)
    return f"{model.target!r} ({detail})"
