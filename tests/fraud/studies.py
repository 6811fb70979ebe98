"""The table and the helper that the study's tests share."""

from glasstree import fraud_study, synthetic_transactions

TRANSACTIONS = synthetic_transactions(12_000)
TRAIN_ROW_COUNT = 8_400  # With the default split by time, the earliest 70% of TRANSACTIONS.


def run_fraud_study(data=TRANSACTIONS, target="fraud", **options):
    """Run a study without the model comparisons, which take most of its time."""
    return fraud_study(data, target, compare=False, **options)
