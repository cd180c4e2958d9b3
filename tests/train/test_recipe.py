import re
from pathlib import Path

import pytest

from tubelet.errors import InputError
from tubelet_export.train.recipe import SHIPPED, Recipe, parse_assignments, read_recipe

PAPERS = ["voc07-vgg16", "voc07-zf", "voc07-fast-rcnn", "vid-vgg16"]


@pytest.mark.parametrize("name", PAPERS)
def test_the_papers_recipes_have_the_papers_settings(name):
    recipe = read_recipe(name)
    assert recipe.schedule.batch_size * recipe.loss.regions_per_image == 128
    assert (recipe.schedule.optimizer, recipe.schedule.learning_rate) == ("sgd", 1e-3)
    assert (recipe.loss.box_weight, recipe.loss.smooth_l1_beta) == (1, 1)
    assert recipe.data.protocol == name.partition("-")[0]


def test_flags_win_over_a_file_as_people_write_it(tmp_path):
    text = (
        '[Schedule]\r\nSteps = "50"\r\nlearning-rate = 1e-3\r\n[data]\r\nclasses = "cat, dög"\r\n'
    )
    (tmp_path / "mine.toml").write_bytes(text.encode("utf-8-sig"))
    flags = parse_assignments(["steps=7", "box_loss = iou", "svd=256,off", "flip=false"])
    recipe = read_recipe(str(tmp_path / "mine.toml"), flags)
    assert (recipe.schedule.steps, recipe.schedule.learning_rate) == (7, 1e-3)
    assert recipe.data.classes == ("cat", "dög") and recipe.model.svd == ("256", "off")
    assert (recipe.loss.box_loss, recipe.augment.flip) == ("iou", False)


@pytest.mark.parametrize(
    ("assignment", "fault"),
    [
        ("lerning_rate=1", "no setting lerning_rate. Did you mean learning_rate"),
        ("steps=0", "steps cannot be 0"),
        ("learning_rate=nan", "learning_rate cannot be nan"),
        ("box_loss=l2", "box_loss cannot be 'l2'.*'smooth_l1' or 'iou'"),
        ("scale=[1]", r"scale cannot be \[1\]"),
        ("anchor_sizes=32,-1", "anchor_sizes cannot be"),
        ("protocol=kitti", "protocol must be one of"),
        ("steps", "NAME=VALUE"),
    ],
)
def test_a_wrong_setting_is_named(assignment, fault):
    with pytest.raises(InputError, match=fault):
        read_recipe(None, parse_assignments([assignment]))


def test_a_missing_or_broken_recipe_is_named(tmp_path):
    with pytest.raises(InputError, match=r"no recipe voc\. Shipped: starter"):
        read_recipe("voc")
    (tmp_path / "mine.toml").write_text("steps: 5")
    with pytest.raises(InputError, match=r"mine\.toml is not valid TOML"):
        read_recipe(str(tmp_path / "mine.toml"))


def test_the_guide_lists_every_setting_and_recipe():
    guide = (Path(__file__).parents[2] / "docs/training.md").read_text()
    names = {*Recipe().lasting(), *vars(Recipe().run), *(file.stem for file in SHIPPED.iterdir())}
    assert not names - set(re.findall(r"`([\w-]+)`", guide))


def test_a_list_that_is_given_as_none_stays_unset():
    assert read_recipe(None, {"anchor_sizes": None}) == read_recipe(None)
