"""The dialect of DuckDB, which evaluates ``typeof`` while it plans, so a test of a type costs nothing."""

from glasstree.export.sql.dialects.base import NUMBER_PATTERN, Dialect, select_by_zone
from glasstree.model.portable import ZonePolicy


class DuckDB(Dialect):
    name = "DuckDB"
    max_columns = 100_000
    has_text_times = False

    def _raise_error(self, message: str, column: str) -> str:
        return f"error({message} || CAST({column} AS TEXT))"

    def has_text_type(self, column: str) -> str:
        return f"typeof({column}) !~ '^(BOOLEAN|DOUBLE|FLOAT|DECIMAL.*|[A-Z]*INT(EGER)?)$'"

    def is_number_text(self, text: str) -> str:
        return f"{text} ~ '{NUMBER_PATTERN}'"

    def read_number(self, column: str) -> str:
        from_text = self.cast_to_double(self.read_text(column))
        # The direct cast of a wide DECIMAL is not correctly rounded.
        is_exact = f"typeof({column}) !~ 'FLOAT|DECIMAL.*'"
        return f"CASE WHEN {is_exact} THEN {self.cast_to_double(column)} ELSE {from_text} END"

    def read_if_float(self, column: str) -> str:
        from_text = self.cast_to_double(self.read_text(column))
        return f"CASE WHEN typeof({column}) IN ('DOUBLE', 'FLOAT') THEN {from_text} END"

    def read_duration(self, column: str) -> str:
        return f"epoch_us(TRY_CAST(CAST({column} AS TEXT) AS INTERVAL)) / 1e6"

    def read_seconds(self, column: str, zone_policy: ZonePolicy) -> str:
        has_zone = f"typeof({column}) = 'TIMESTAMP WITH TIME ZONE'"
        return select_by_zone(has_zone, zone_policy, f"epoch_us({column}) / 1e6")
