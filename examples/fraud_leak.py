"""Show how applying SMOTE before the train/test split leaks test rows and inflates the metrics.

    python examples/fraud_leak.py [creditcard.csv]

The file is the card table of Worldline and the Machine Learning Group of ULB, as published on Kaggle.
Without it, the script runs on synthetic transactions.
"""

import sys

import numpy as np
import polars as pl

import glasstree
from glasstree.evaluate.splitters import make_stratified_holdout, make_time_holdout
from glasstree.evaluate.thresholds import ThresholdCurve
from glasstree.formatting import format_metric, format_percent, format_table
from glasstree.learn.cart import CartLearner
from glasstree.table.dataset import Dataset
from glasstree.table.inference import infer_table
from glasstree.table.target import encode_class_target
from glasstree.tuning.resampling import SmoteResampler

# The first three protocols use the same learner, so that only the order of their steps differs.
LEARNER = CartLearner(criterion="entropy", max_depth=15, min_samples_leaf=2)
TEST_FRACTION = 0.3
FRAUD_CLASS_INDEX = 1


def load_transactions():
    """Return the table named on the command line, or synthetic transactions with the same column names."""
    if len(sys.argv) > 1:
        return glasstree.read_table(sys.argv[1])
    print("These metrics are from synthetic transactions. Pass the creditcard table for the real ones.\n")
    transactions = glasstree.synthetic_transactions().with_columns(pl.col("time").dt.epoch("s"))
    return transactions.drop("synthetic_id").rename({"time": "Time", "amount": "Amount", "fraud": "Class"})


def evaluate_split(dataset, split, resampler=None):
    """Fit on the training rows, resampled if requested, and return the test rows' confusion counts at 0.5."""
    train_indices, test_indices = split
    train_dataset = dataset.take(train_indices)
    test_dataset = dataset.take(test_indices)
    model = LEARNER.fit(resampler(train_dataset) if resampler else train_dataset)
    scores = model.predict_proba(test_dataset.table)[:, FRAUD_CLASS_INDEX]
    is_fraud = test_dataset.target.class_indices == FRAUD_CLASS_INDEX
    return ThresholdCurve.from_scores(is_fraud, scores).get_counts(0.5)


transactions = load_transactions()
hour_of_day = pl.col("Time") // 3600 % 24
dataset = Dataset(
    table=infer_table(transactions.drop("Class").with_columns(hour_of_day)),
    target=encode_class_target(transactions["Class"], len(transactions)),
)
smote = SmoteResampler()
oversampled_dataset = smote(dataset)

leaking_split = make_stratified_holdout(oversampled_dataset.target.class_indices, TEST_FRACTION)
stratified_split = make_stratified_holdout(dataset.target.class_indices, TEST_FRACTION)
time_split = make_time_holdout(transactions["Time"].to_numpy(), TEST_FRACTION)
study = glasstree.fraud_study(transactions, "Class", time="Time", compare=False)
counts_by_protocol = {
    "SMOTE, then split (leaks)": evaluate_split(oversampled_dataset, leaking_split),
    "Stratified split, then SMOTE": evaluate_split(dataset, stratified_split, smote),
    "Time split, then SMOTE": evaluate_split(dataset, time_split, smote),
    "glasstree fraud": study.test.chosen,
}
rows = [["Protocol", "Precision", "Recall", "F1"]]
for protocol, counts in counts_by_protocol.items():
    rows.append(
        [protocol, format_metric(counts.precision), format_metric(counts.recall), format_metric(counts.f1)]
    )
print(format_table(rows))

# SMOTE appends its rows after the original ones.
_, leaking_test_indices = leaking_split
is_test_fraud = oversampled_dataset.target.class_indices[leaking_test_indices] == FRAUD_CLASS_INDEX
generated_fraction = np.mean(leaking_test_indices[is_test_fraud] >= len(transactions))
print(f"\n{format_percent(generated_fraction)} of the first protocol's test frauds were made by SMOTE.")
