"""The JSON routes for the threshold, the settings, monitoring and models.

A handler's docstring is its description in the OpenAPI document.
"""

from typing import Any, cast

import msgspec
from litestar import Response, Router
from litestar.params import JSONBody
from msgspec import UNSET, Struct, UnsetType, field

from glasstree.service import threshold_control
from glasstree.service.errors import UnavailableError
from glasstree.service.monitoring import prometheus
from glasstree.service.monitoring.status import MonitorStatus, refresh_status
from glasstree.service.store import model_registry, retrainings
from glasstree.service.store.settings import (
    AuditLogEntry,
    Fraction,
    LabelDelayDays,
    Settings,
    WindowDays,
    list_audit_log,
    read_settings,
    update_settings,
)
from glasstree.service.threshold_control import ThresholdPreview, ThresholdRequest
from glasstree.service.web.decorators import get, patch, post, put
from glasstree.service.web.language import get_request_language
from glasstree.service.web.parameters import (
    ActorDependency,
    HistoryDaysQuery,
    HttpRequest,
    LimitQuery,
    OffsetQuery,
    PreconditionDependency,
    ReasonQuery,
    ServiceDependency,
    VersionPath,
)
from glasstree.stored_messages import translate_message
from glasstree.translation import use_language

REVISION_HEADER = "Settings-Revision"


class SettingsPatch(Struct, forbid_unknown_fields=True):
    """The Python field names are those of ``Settings``. UNSET leaves a setting unchanged."""

    __schema_name__ = "NewSettings"

    audit_rate: Fraction | UnsetType = field(default=UNSET, name="audit_rate")
    window_days: WindowDays | UnsetType = field(default=UNSET, name="window_days")
    label_delay_days: LabelDelayDays | UnsetType | None = field(default=UNSET, name="outcome_days")
    min_recall: Fraction | UnsetType | None = field(default=UNSET, name="recall_floor")
    min_precision: Fraction | UnsetType | None = field(default=UNSET, name="precision_floor")


@post("/threshold/preview", operation_id="V1ThresholdPreviewPreviewThreshold")
async def preview_threshold(
    request: HttpRequest, service: ServiceDependency, data: JSONBody[ThresholdRequest]
) -> ThresholdPreview:
    """Return the effect that a threshold or an objective would have had on recent traffic. Change nothing."""
    preview = await service.executor.run(threshold_control.preview_threshold, data)
    with use_language(get_request_language(request)):
        preview.note = translate_message(preview.note)
    return preview


@put("/threshold", operation_id="V1ThresholdSetThreshold")
async def set_threshold(
    service: ServiceDependency,
    actor: ActorDependency,
    precondition: PreconditionDependency,
    data: JSONBody[ThresholdRequest],
    why: ReasonQuery = "",
) -> Settings:
    """Set a fixed threshold, or an alert budget or recall target to which the threshold is adjusted."""
    return await service.executor.run(threshold_control.set_threshold, data, actor, why, precondition)


@get("/settings", operation_id="V1SettingsGetSettings", sync_to_thread=True)
def get_settings(service: ServiceDependency) -> Response[Settings]:
    """Return the champion's version, its threshold and the other settings.

    The header `Settings-Revision` holds their revision, which a change can pass as `expected_revision`.
    """
    with service.store.open_connection() as connection:
        revision, settings = read_settings(connection)
    return Response(settings, headers={REVISION_HEADER: str(revision)})


@patch("/settings", operation_id="V1SettingsSetSettings", sync_to_thread=True)
def patch_settings(
    service: ServiceDependency,
    actor: ActorDependency,
    precondition: PreconditionDependency,
    data: JSONBody[SettingsPatch],
) -> Settings:
    """Change the monitoring settings. Omitted settings are left unchanged."""
    values = {name: value for name, value in msgspec.structs.asdict(data).items() if value is not UNSET}
    return update_settings(service.store, actor, precondition=precondition, **values)


@get("/changes", operation_id="V1ChangesGetChanges", sync_to_thread=True)
def get_audit_log(
    service: ServiceDependency, limit: LimitQuery = 100, offset: OffsetQuery = 0
) -> list[AuditLogEntry]:
    """List the changes to the champion, the threshold and the settings, newest first."""
    return list_audit_log(service.store, limit, offset)


@get("/monitor", operation_id="V1MonitorGetMonitor")
async def get_monitor_status(service: ServiceDependency, days: HistoryDaysQuery = 0) -> MonitorStatus:
    """Return volume, precision, recall, latency, drift and alarms, with `days` days of history."""
    await service.save_latency_counts()
    status = await service.executor.run(refresh_status, days)
    service.update_alarms(status.alarms)
    return status


@get("/models", operation_id="V1ModelsListModels", sync_to_thread=True)
def list_models(service: ServiceDependency) -> list[model_registry.ModelVersion]:
    """List the stored models, newest first."""
    return model_registry.list_model_versions(service.store)


@get("/models/{version:int}", operation_id="V1ModelsVersionGetModel", sync_to_thread=True)
def get_model_file(service: ServiceDependency, version: VersionPath) -> Response[dict[str, Any]]:
    """Return a stored model's file."""
    with service.store.open_connection() as connection:
        model_json = model_registry.read_model_json(connection, version)
    # The bytes are sent as they are. The return annotation makes the OpenAPI document show a JSON object.
    return cast("Response[dict[str, Any]]", Response(model_json, media_type="application/json"))


@post("/models/{version:int}/promote", operation_id="V1ModelsVersionPromotePromoteModel", sync_to_thread=True)
def promote_model(
    service: ServiceDependency,
    actor: ActorDependency,
    precondition: PreconditionDependency,
    version: VersionPath,
) -> Settings:
    """Make a stored model the champion."""
    return model_registry.promote_model(service.store, version, actor, precondition)


@post("/rollback", operation_id="V1RollbackRollBack", sync_to_thread=True)
def roll_back_model(
    service: ServiceDependency, actor: ActorDependency, precondition: PreconditionDependency
) -> Settings:
    """Restore the model that the champion replaced, with its threshold. Each call goes further back."""
    return model_registry.roll_back_model(service.store, actor, precondition)


@get("/retrainings", operation_id="V1RetrainingsListRetrainings", sync_to_thread=True)
def list_retrainings(
    service: ServiceDependency, limit: LimitQuery = 20
) -> list[retrainings.RetrainingResult]:
    """List the retraining runs, newest first, each with its model comparison and rule changes."""
    return retrainings.list_retrainings(service.store, limit)


@get("/metrics", operation_id="MetricsMetrics", media_type=prometheus.CONTENT_TYPE)
async def get_metrics(service: ServiceDependency) -> bytes:
    """Return the monitoring metrics in the Prometheus text format."""
    await service.save_latency_counts()
    return await service.executor.run(prometheus.render_metrics)


@get("/health", operation_id="HealthHealth")
async def check_health(service: ServiceDependency) -> dict[str, str]:
    """Report whether a decision could be stored now. This route needs no token, so it gives no details."""
    if not await service.health_check.is_store_writable():
        raise UnavailableError("The store is unavailable.")
    return {"status": "ok"}


# Generated clients group their methods by tag, so the tags are as stable as the operation ids.
routers = [
    Router("/", tags=["Watching"], route_handlers=[check_health, get_metrics]),
    Router(
        "/v1",
        tags=["Watching"],
        route_handlers=[
            preview_threshold,
            set_threshold,
            get_settings,
            patch_settings,
            get_audit_log,
            get_monitor_status,
        ],
    ),
    Router(
        "/v1",
        tags=["Models"],
        route_handlers=[list_models, get_model_file, promote_model, roll_back_model, list_retrainings],
    ),
]
