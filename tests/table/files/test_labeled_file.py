"""Tests of how ``train_model`` and ``glasstree fit`` read a file's target, weights and encoding."""

import pytest

from glasstree import load, train_model
from glasstree.cli.app import run_command
from glasstree.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def make_csv(classes):
    return "x,region\n" + "".join(f"{index}.5,{classes[index // 10]}\n" for index in range(10 * len(classes)))


@pytest.mark.parametrize(
    ("classes", "options", "expected"),
    [
        (["NA", "EU", "APAC"], {}, {"NA", "EU", "APAC"}),
        (["NA", "Asia", "Europe"], {"missing": [""]}, {"NA", "Asia", "Europe"}),
        (["NA", "Asia", "Europe"], {"column_missing": {"region": ["NA"]}}, {"Asia", "Europe"}),
        (["?", "Asia", "Europe"], {}, {"Asia", "Europe"}),
    ],
)
def test_train_model_drops_class_only_if_it_means_missing(write_file, classes, options, expected):
    result = train_model(write_file(make_csv(classes)), "region", algorithm="cart", **options)

    assert set(result.model.classes) == expected


def test_train_model_raises_when_class_could_be_missing_token(write_file):
    with pytest.raises(InputError, match=r"'NA'.*--missing ''.*--column-missing 'region=NA'"):
        train_model(write_file(make_csv(["NA", "Asia", "Europe"])), "region")


def test_train_model_uses_arff_instance_weights(write_file):
    rows = "1,rare,{50}\n" * 8 + "1,common\n" * 24 + "2,common\n" * 8
    path = write_file("@relation r\n@attribute x real\n@attribute y {common,rare}\n@data\n" + rows)

    model = train_model(path, "y", algorithm="cart").model

    assert model.predict_one({"x": 1}) == "rare"


def test_fit_takes_default_encoding_from_environment(write_file, tmp_path, monkeypatch):
    monkeypatch.setenv("GLASSTREE_ENCODING", "cp936")
    path = write_file(make_csv(["华北", "华南"]).encode("gbk"))

    run_command(
        ["fit", str(path), "--target", "region", "--algorithm", "cart", "--out", str(tmp_path / "m.json")]
    )

    assert set(load(tmp_path / "m.json").classes) == {"华北", "华南"}
