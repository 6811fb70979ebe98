"""A histogram of scoring latency, accumulated in the store so that any worker can report on all workers."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from http import HTTPStatus
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, select

from glasstree.service.store.database import SECONDS_PER_HOUR, Store
from glasstree.service.store.tables import latency_counts

# The inclusive upper bound of each bin, in seconds. One further bin, the overflow bin, has no bound.
# Bin indices are stored, so changing these values changes the meaning of existing rows.
BIN_BOUNDS = (0.0005, 0.001, 0.002, 0.003, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0)

_EXPIRED_HOUR = 0  # Its rows hold the sums of all expired hours.


class LatencyCount(NamedTuple):
    """A row of ``latency_counts``. Each field is named after a column key."""

    unix_hour: int  # Hours since the Unix epoch.
    status_code: int
    bin_index: int
    request_count: int
    total_seconds: float


class LatencyHistogram:
    """One worker's unsaved counts. Not thread-safe: use it only on the event loop."""

    def __init__(self) -> None:
        # Both are keyed by (status_code, bin_index).
        self._request_counts: Counter[tuple[int, int]] = Counter()
        self._total_seconds: defaultdict[tuple[int, int], float] = defaultdict(float)

    def record_request(self, status_code: int, seconds: float) -> None:
        key = (status_code, bisect_left(BIN_BOUNDS, seconds))
        self._request_counts[key] += 1
        self._total_seconds[key] += seconds

    def drain_counts(self, now: float) -> list[LatencyCount]:
        """Return the counts, assigned to the hour that contains ``now``, and reset the histogram."""
        counts = [
            LatencyCount(
                unix_hour=int(now // SECONDS_PER_HOUR),
                status_code=status_code,
                bin_index=bin_index,
                request_count=request_count,
                total_seconds=self._total_seconds[status_code, bin_index],
            )
            for (status_code, bin_index), request_count in sorted(self._request_counts.items())
        ]
        self._request_counts.clear()
        self._total_seconds.clear()
        return counts

    def add_counts(self, counts: Sequence[LatencyCount]) -> None:
        """Add ``counts``, ignoring their hours."""
        for count in counts:
            key = (count.status_code, count.bin_index)
            self._request_counts[key] += count.request_count
            self._total_seconds[key] += count.total_seconds


def add_latency_counts(store: Store, counts: Sequence[LatencyCount]) -> None:
    """Add ``counts`` to the stored totals."""
    with store.begin_transaction() as connection:
        _upsert_counts(store, connection, counts)


def merge_expired_latency_counts(store: Store, cutoff_time: float) -> None:
    """Merge the hours before ``cutoff_time`` into one. The totals are Prometheus counters, so cannot fall."""
    is_expired = latency_counts.c.unix_hour < cutoff_time // SECONDS_PER_HOUR
    with store.begin_transaction() as connection:
        rows = connection.execute(delete(latency_counts).where(is_expired).returning(latency_counts))
        histogram = LatencyHistogram()
        histogram.add_counts([LatencyCount(*row) for row in rows])
        _upsert_counts(store, connection, histogram.drain_counts(_EXPIRED_HOUR * SECONDS_PER_HOUR))


def _upsert_counts(store: Store, connection: Connection, counts: Sequence[LatencyCount]) -> None:
    if not counts:
        return
    upsert = store.build_upsert(latency_counts).values([count._asdict() for count in counts])
    sums = {key: latency_counts.c[key] + upsert.excluded[key] for key in ("request_count", "total_seconds")}
    connection.execute(upsert.on_conflict_do_update(index_elements=latency_counts.primary_key, set_=sums))


def load_latency_counts(store: Store, start_time: float) -> list[LatencyCount]:
    """Return the counts of the hour that contains ``start_time``, and of all later hours."""
    query = select(latency_counts).where(latency_counts.c.unix_hour >= start_time // SECONDS_PER_HOUR)
    with store.open_connection() as connection:
        return [LatencyCount(*row) for row in connection.execute(query)]


def load_latency_totals(store: Store) -> list[LatencyCount]:
    """Return the counts summed over all hours. ``unix_hour`` is 0 in the result."""
    columns = latency_counts.c
    query = select(
        columns.status_code,
        columns.bin_index,
        func.sum(columns.request_count),
        func.sum(columns.total_seconds),
    ).group_by(columns.status_code, columns.bin_index)
    with store.open_connection() as connection:
        return [
            LatencyCount(
                unix_hour=0,
                status_code=status_code,
                bin_index=bin_index,
                request_count=int(request_count),  # PostgreSQL returns a Decimal.
                total_seconds=total_seconds,
            )
            for status_code, bin_index, request_count, total_seconds in connection.execute(query)
        ]


def count_successes_by_bin(counts: Sequence[LatencyCount]) -> list[int]:
    """Return the number of successful requests in each bin, with the overflow bin last.

    Failed requests are excluded, because they return quickly and would bias the latency downward.
    """
    bin_counts = [0] * (len(BIN_BOUNDS) + 1)
    for count in counts:
        if count.status_code == HTTPStatus.OK:
            bin_counts[count.bin_index] += count.request_count
    return bin_counts


def compute_latency_quantile(counts: Sequence[LatencyCount], quantile: float) -> float | None:
    """Return the upper bound, in seconds, of the bin that contains ``quantile`` of the successful requests.

    The overflow bin is reported as the largest bound. Returns None if no request succeeded.
    """
    bin_counts = count_successes_by_bin(counts)
    remaining_count = quantile * sum(bin_counts)
    for bound, bin_count in zip(BIN_BOUNDS, bin_counts[:-1], strict=True):
        remaining_count -= bin_count
        if bin_count > 0 and remaining_count <= 0:
            return bound
    return BIN_BOUNDS[-1] if bin_counts[-1] > 0 else None


def compute_median_and_p99(
    counts: Sequence[LatencyCount], start_time: float, end_time: float
) -> tuple[float | None, float | None]:
    """Return both latency quantiles, over every hour that overlaps the time range."""
    hours = range(int(start_time // SECONDS_PER_HOUR), int(end_time // SECONDS_PER_HOUR) + 1)
    counts_in_range = [count for count in counts if count.unix_hour in hours]
    return compute_latency_quantile(counts_in_range, 0.5), compute_latency_quantile(counts_in_range, 0.99)
