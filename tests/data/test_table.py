"""Labels in a table, as spreadsheets save it."""

from pathlib import Path

import numpy as np
import pytest

from cnnjax import CnnjaxError
from cnnjax.config import DataConfig
from cnnjax.data import Survey, load_collection, survey
from tests.data.samples import dataset, noise, save, scene

pytestmark = pytest.mark.usefixtures("own_cache")
CLEAN = """path,label,split
é/0.png,cat,test
é/1.png,café,train
é/2.png,cat,train
é/3.png,café,val
é/4.png,cat,train
"""


def load(content):
    for number, image in enumerate(noise(5)):
        save(image, f"set/é/{number}.png")
    Path("set/labels.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return load_collection(DataConfig(source="csv", path="set/labels.csv"), None)


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "windows": CLEAN.replace("/", "\\").replace("\n", "\r\n").encode("cp1252"),
    "mark": CLEAN.encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r"),
    "decomposed": CLEAN.replace("é", "e\u0301"),
    "title": "Pets, by Ana; 2024,,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,\n\n"),
    "spaces": CLEAN.replace(",", " , "),
    "more columns": CLEAN.replace("\n", ',"a, b",\n'),
    "case": CLEAN.replace("path,label", "File Name,LABEL").replace("cat,test", "Cat,TEST"),
    "no split": CLEAN.replace("train", ""),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_a_table(form):
    data = load(FORMS[form])
    assert (data.classes, data.counts) == (("café", "cat"), {"train": 3, "val": 1, "test": 1})
    assert data.labels.tolist() == [0, 1, 1, 0, 1]
    assert data.images[..., 0].tolist() == noise(5)[[1, 2, 4, 3, 0]].tolist()


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ("1 1.0 10 2E+00 2", ("1", "2", "10")),
        ("a A b B a", tuple("ABab")),
        ("07 7 7 7 7", ("07", "7")),
    ],
)
def test_spellings_of_a_label(labels, classes):
    rows = [f"é/{number}.png,{label}" for number, label in enumerate(labels.split())]
    assert load("\n".join(["path,label", *rows])).classes == classes


def test_joined_spellings_are_named_and_an_edit_is_noticed():
    assert load(FORMS["case"]).doubts == ["Reading the label 'Cat' as 'cat'."]
    Path("set/labels.csv").write_text(CLEAN.replace("4.png,cat", "4.png,café"), "utf-8")
    assert dataset("set/labels.csv").labels.tolist() == [0, 1, 0, 0, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.partition("\n")[2], "needs a header row"),
        ("path,label\n", "no rows"),
        (CLEAN.replace("2.png,cat", "2.png,"), "line 4: there is no label"),
        (CLEAN.replace("2.png,cat", "2.png,#N/A"), "line 4: there is no label"),
        (CLEAN.replace("2.png,cat", "2.png,cat,tabby"), "line 4: more cells than the header"),
        (CLEAN.replace("val", "vla"), "line 5: unknown split 'vla'"),
        (CLEAN.replace("3.png", "9.png"), r"1 file that cannot be found.*9\.png \(line 5\)"),
        (CLEAN.replace("split", "Label"), "two columns called label"),
        (b"PK\3\4\x14\0\0\0\x08\0\x81\x8d" * 9, "save it as CSV"),
    ],
    ids=range(9),
)
def test_a_bad_table_names_the_cause(content, message):
    with pytest.raises(CnnjaxError, match=message):
        load(content)


def test_no_drawn_split_divides_a_group():
    patients = np.random.default_rng(0).integers(30, size=150)
    rows = ["group,label,path"]
    for number, image in enumerate(noise(150)):
        save(image, f"{number}.png")
        rows.append(f"{'pP'[number % 2]}{patients[number]},{number % 3 == 0},{number}.png")
    Path("a.csv").write_text("\n".join(rows))
    for seed, settings in enumerate([{}, {"split_seed": 1}, {"folds": 3}, {"folds": 3}]):
        data = dataset("a.csv", seed, **settings)
        sides = [set(patients[part]) for part in (data.train, data.val, data.test)]
        assert all(sides)
        assert sum(map(len, sides)) == len(set(patients))


def test_a_group_that_the_table_divides_is_left_out_of_training():
    table = CLEAN.replace("split", "split,group").replace("test", "test,7")
    load(table.replace("4.png,cat,train", "4.png,cat,train,7"))
    assert (
        "2 train (as given, less 1 with a copy or group in test, such as 4.png)"
        in dataset("set/labels.csv").describe()
    )


def test_a_survey_finds_one_colour_file_among_many():
    for number, image in enumerate(noise(201, 40)):
        save(image, f"data/{number // 101}/{number:03}.png")
    config = DataConfig(source="folder", path="data")
    assert [survey(config).colour for _ in range(2)] == [False, False]
    save(scene(0, (40, 40)), "data/0/001.png")
    assert [survey(config).colour for _ in range(2)] == [True, True]


@pytest.mark.parametrize("portraits", [0, 8])
def test_a_survey_needs_no_decoding(portraits, monkeypatch):
    for seed in range(20):
        size = (300, 400) if seed < portraits else (400, 300)
        save(scene(0, (4, 3)).resize(size), f"data/{seed % 3}/{seed}.jpg")
    monkeypatch.delattr("cnnjax.data.pictures.decode")
    found = survey(DataConfig(source="folder", path="data"))
    assert found == Survey(16, 3, (300, 400), colour=True, mixed_shapes=portraits > 0)
