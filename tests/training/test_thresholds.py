"""``train_model`` with a target for the sensitivity or the specificity."""

import numpy as np
import pytest

from glasstree import InputError, read_table, train_model
from tests.tables import BUNDLED_DIRECTORY


@pytest.fixture(scope="module")
def loans():
    return read_table(BUNDLED_DIRECTORY / "data" / "credit_g.csv")


def compute_rates(model, frame):
    """Return the sensitivity and the specificity."""
    is_bad, is_alert = frame["class"].to_numpy() == "bad", model.predict(frame) == "bad"
    return np.mean(is_alert[is_bad]), np.mean(~is_alert[~is_bad])


def test_train_model_enlarges_tree_that_reaches_sensitivity_only_by_alerting_on_every_row(loans):
    train, test = loans[:700], loans[700:]
    small_size = train_model(train, "class", no_score=True).model.tree.leaf_count
    with pytest.warns(UserWarning, match="predicts bad for every row"):
        small = train_model(train, "class", sensitivity=0.9, max_leaf_nodes=small_size, no_score=True)

    model = train_model(train, "class", sensitivity=0.9, no_score=True).model

    assert compute_rates(small.model, test) == (1, 0)
    sensitivity, specificity = compute_rates(model, test)
    assert sensitivity > 0.85 and specificity > 0.2


def test_train_model_meets_specificity_target(loans):
    options = {"algorithm": "cart", "max_depth": 4, "no_score": True}

    sensitivity, specificity = compute_rates(
        train_model(loans, "class", specificity=0.9, **options).model, loans
    )

    assert specificity >= 0.9 and sensitivity > 0.15


def test_train_model_rejects_percentage_as_target(loans):
    with pytest.raises(InputError, match=r"--sensitivity must be a fraction: write 0\.95"):
        train_model(loans, "class", sensitivity=95)
