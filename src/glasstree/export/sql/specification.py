"""What a query is to compute, whichever form it takes."""

from collections.abc import Sequence
from dataclasses import dataclass

from glasstree.export.sql.dialects import Dialect
from glasstree.model.model import Model


@dataclass(frozen=True)
class QuerySpecification:
    """All names are already quoted. With ``has_rule``, the last of ``output_names`` is the rule number's."""

    model: Model
    dialect: Dialect
    table_name: str
    kept_names: Sequence[str]
    output_names: Sequence[str]
    has_rule: bool

    @property
    def kept_columns(self) -> dict[str, str]:
        """The reference to each kept column of the table, by its alias in the subqueries."""
        return {f"kept{index}": f"t.{name}" for index, name in enumerate(self.kept_names)}

    @property
    def value_names(self) -> list[str]:
        """The aliases of the class probabilities, or of the one value in regression."""
        return [f"p{index}" for index in range(self.model.tree.value.shape[1])]

    def name_results(self, expressions: Sequence[str]) -> list[str]:
        """Return ``expressions``, for the kept columns and then the outputs, with their public names."""
        names = [*self.kept_names, *self.output_names]
        return [f"{expression} AS {name}" for expression, name in zip(expressions, names, strict=True)]
