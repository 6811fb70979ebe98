"""The names under which a schema stores time zones."""

import re
from datetime import UTC, datetime, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

ANY_TIME_ZONE = "any"
"""The zone of a model whose file does not record one. It accepts times with and without a zone."""

MIN_DATETIME_SECONDS, MAX_DATETIME_SECONDS = -6e10, 2e11  # Since 1970; within the range of ``datetime``.

_OFFSET_PATTERN = re.compile(r"[-+]([01]\d|2[0-3]):[0-5]\d")


def get_time_zone_name(zone: tzinfo) -> str:
    """Return the zone's IANA name, or else its fixed offset such as ``+08:00``, or else ``UTC``."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)  # From zoneinfo, or from pytz.
    if isinstance(name, str):
        return name
    offset = zone.utcoffset(None)
    return datetime.min.replace(tzinfo=timezone(offset)).strftime("%:z")[:6] if offset else "UTC"


def get_time_zone(name: str) -> tzinfo:
    """Return the zone called ``name``, or UTC if this system lacks it: a zone only affects display."""
    if _OFFSET_PATTERN.fullmatch(name):
        return datetime.strptime(name, "%z").tzinfo or UTC
    try:
        return ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        return UTC


def get_utc_offset(zone_name: str | None, seconds: float) -> float:
    """Return the zone's offset in seconds at that time since 1970, or 0 without a zone or a valid time."""
    if zone_name is None or zone_name == ANY_TIME_ZONE or not 0 <= seconds < MAX_DATETIME_SECONDS:
        return 0.0
    offset = datetime.fromtimestamp(seconds, get_time_zone(zone_name)).utcoffset()
    return offset.total_seconds() if offset else 0.0
