"""The sentences that open an evaluation: which rows it used, and whether the tree found anything."""

from typing import Literal

from glasstree.formatting import format_count
from glasstree.stored_messages import format_message
from glasstree.translation import translate

# Only the code that set rows aside knows that they are held out. A model recognizes its complete training
# set, but not a part of it.
type RowOrigin = Literal["held_out", "training", "unknown"]

CHANCE_VERDICT = format_message(
    "The tree found nothing: on these rows, its scores are not significantly better than chance."
)
OVERFIT_VERDICT = format_message(
    "The tree found nothing that beats the baseline's accuracy or Brier score, although it ranks these rows "
    "better than chance. It may be overfitted."
)
REGRESSION_VERDICT = format_message(
    "The tree found nothing: on these rows, its RMSE is no lower than the baseline's."
)


def describe_rows(row_origin: RowOrigin, row_count: int) -> str:
    count = format_count(row_count)
    match row_origin:
        case "held_out":
            return translate("Held-out rows: {count}.", count=count)
        case "training":
            return translate(
                "Rows: {count}. They include the rows that trained the model, so the metrics are "
                "optimistically biased.",
                count=count,
            )
        case "unknown":
            return translate(
                "Rows: {count}. The metrics are unbiased only if none of them trained the model.", count=count
            )
