"""Matching, sampling and losses, against torchvision's."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pad_sequence
from torchvision.models.detection._utils import BoxCoder, Matcher
from torchvision.ops import box_iou, nms

from tests.export.models import ASTRONAUT, CHELSEA, small
from tubelet_export.data.augment import IGNORED, Example
from tubelet_export.data.batches import collate
from tubelet_export.model.from_torchvision import from_torchvision
from tubelet_export.train.dense_nms import dense_nms
from tubelet_export.train.losses import LossSettings, head_losses
from tubelet_export.train.objective import Objective
from tubelet_export.train.schedule import Phase
from tubelet_export.train.targets import ANCHORS, BACKGROUND, REGIONS, Targets, match, sample
from tubelet_server.model_file import NO_SCORE

WEIGHTS = (10.0, 10.0, 5.0, 5.0)
seeds = st.integers(0, 1000)


def some_boxes(count):
    corners = torch.rand(count, 2) * 60
    return torch.cat([corners, corners + 20 + torch.rand(count, 2) * 30], dim=1)


@given(seeds, st.lists(st.integers(0, 40), min_size=1, max_size=3))
@pytest.mark.parametrize(
    ("rule", "matcher"), [(ANCHORS, Matcher(0.7, 0.3, True)), (REGIONS, Matcher(0.5, 0.5))]
)
def test_a_padded_batch_is_matched_as_torchvision_matches_each_frame(rule, matcher, seed, counts):
    torch.manual_seed(seed)
    counts = [*counts, 1]
    regions = torch.stack([some_boxes(300) for _ in counts])
    boxes = [some_boxes(count) for count in counts]
    classes = [torch.randint(1, 5, (count,)) for count in counts]
    found, partners = match(regions, pad_sequence(boxes, True), pad_sequence(classes, True), rule)
    for frame, count in enumerate(counts):
        if count == 0:
            assert (found[frame] == BACKGROUND).all()
            continue
        theirs = matcher(box_iou(boxes[frame], regions[frame]))
        expected = classes[frame][theirs.clamp(min=0)]
        expected[theirs == Matcher.BELOW_LOW_THRESHOLD] = BACKGROUND
        expected[theirs == Matcher.BETWEEN_THRESHOLDS] = IGNORED
        assert torch.equal(found[frame], expected)
        assert torch.equal(partners[frame][theirs >= 0], theirs[theirs >= 0])


@pytest.mark.parametrize("rule", [ANCHORS, REGIONS])
def test_difficult_and_crowd_boxes_are_neither_objects_nor_background(rule):
    crowd, person = [0.0, 0, 200, 200], [10.0, 10, 50, 90]
    in_the_crowd, far_off, padding = [120.0, 120, 140, 160], [300.0, 300, 340, 380], [0.0] * 4
    regions = torch.tensor([[crowd, in_the_crowd, person, far_off, padding]])
    found, _ = match(regions, torch.tensor([[crowd, person]]), torch.tensor([[IGNORED, 2]]), rule)
    assert found.tolist() == [[IGNORED, IGNORED, 2, BACKGROUND, IGNORED]]


@given(st.integers(0, 60), st.integers(0, 60), st.integers(1, 60))
def test_a_sample_is_a_quarter_objects_and_fills_up_with_background(objects, background, ignored):
    classes = torch.tensor([[3] * objects + [BACKGROUND] * background + [IGNORED] * ignored])
    rows, taken = sample(classes, 32, 0.25)
    drawn = classes.gather(1, rows)[taken].tolist()
    assert len(rows.unique()) == rows.numel() and IGNORED not in drawn
    assert drawn.count(3) == min(objects, 8)
    assert drawn.count(BACKGROUND) == min(background, 32 - drawn.count(3))


def test_every_candidate_is_as_likely_to_be_sampled():
    torch.manual_seed(0)
    classes = torch.tensor([[1] * 8 + [BACKGROUND] * 24]).expand(4000, -1)
    rows, _ = sample(classes, 8, 0.25)
    assert (rows.flatten().bincount() / 4000).tolist() == pytest.approx([0.25] * 32, abs=0.03)


def test_a_steps_losses_and_gradients_equal_torchvisions():
    """With samples so large that they take every candidate, neither side depends on chance."""
    model = small(
        max_size=128,
        rpn_batch_size_per_image=4096,
        box_batch_size_per_image=4096,
        rpn_pre_nms_top_n_train=200,
        rpn_post_nms_top_n_train=100,
    )
    detector = from_torchvision(model)
    images = [torch.tensor(photo[:96, :128]).permute(2, 0, 1) for photo in (ASTRONAUT, CHELSEA)]
    images.append(images[0][:, :, :96])  # padded, and with no object
    boxes = [some_boxes(5).clamp(max=96), some_boxes(2).clamp(max=96), some_boxes(0)]
    classes = [torch.tensor(some, dtype=torch.int64) for some in ([1, 2, 3, 1, 2], [3, 3], [])]
    targets = [{"boxes": b, "labels": c} for b, c in zip(boxes, classes, strict=True)]
    theirs = model.train()([image / 255 for image in images], targets)

    settings = LossSettings(anchors_per_image=4096, regions_per_image=4096, training_proposals=100)
    phase = Phase("joint", range(1), rpn=True, head=True, convolutions=True)
    frozen_norm = detector.backbone[1]
    objective = Objective(detector, None, phase, [frozen_norm], settings)
    examples = [
        Example(*parts, some_boxes(0)) for parts in zip(images, boxes, classes, strict=True)
    ]
    ours = objective(collate(examples, 32))

    names = {
        "rpn_class": "loss_objectness",
        "rpn_box": "loss_rpn_box_reg",
        "head_class": "loss_classifier",
        "head_box": "loss_box_reg",
    }
    assert all(loss > 0 for loss in theirs.values())
    torch.testing.assert_close(ours, {own: theirs[name] for own, name in names.items()})
    gradients = [
        torch.autograd.grad(sum(losses.values()), network.backbone[0].weight)
        for losses, network in ((ours, detector), (theirs, model))
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def one_object_and_one_background(offsets, settings):
    regions = torch.tensor([[[0.0, 0, 40, 40], [50, 50, 90, 90]]])
    boxes = torch.tensor([[[4.0, 0, 44, 60], [0, 0, 0, 0]]])
    targets = Targets(torch.tensor([[0, 1]]), torch.tensor([[2, BACKGROUND]]), regions, boxes)
    losses = head_losses(torch.zeros(2, 3), offsets, targets, WEIGHTS, settings)
    return losses, regions[0, :1], boxes[0, :1]


def test_the_multi_task_loss_is_the_papers_formula():
    offsets = torch.full((2, 12), 9.0)
    offsets[0, 8:] = torch.tensor([0.5, 0, 0, 0])  # of the true class alone
    settings = LossSettings(smooth_l1_beta=1, box_weight=3)
    losses, _, _ = one_object_and_one_background(offsets, settings)
    errors = [0.5 - 10 * 4 / 40, 10 * 10 / 40, 0, 5 * math.log(60 / 40)]
    smooth = sum(x * x / 2 if abs(x) < 1 else abs(x) - 0.5 for x in errors)
    assert float(losses["head_class"]) == pytest.approx(-math.log(1 / 3))
    assert float(losses["head_box"]) == pytest.approx(3 * smooth / 2)


def test_the_iou_loss_is_minus_log_iou_and_leads_to_the_true_box():
    torch.manual_seed(0)
    offsets = torch.randn(2, 12, requires_grad=True)
    settings, optimizer = LossSettings(box_loss="iou"), torch.optim.Adam([offsets], 0.05)
    for _ in range(150):
        losses, region, box = one_object_and_one_background(offsets, settings)
        iou = box_iou(BoxCoder(WEIGHTS).decode_single(offsets[:1, 8:].detach(), region), box).item()
        assert losses["head_box"].item() == pytest.approx(-math.log(iou) / 2, abs=1e-5)
        optimizer.zero_grad()
        losses["head_box"].backward()
        optimizer.step()
    assert iou > 0.97


@given(seeds, st.integers(0, 600), st.sampled_from([0.5, 0.7]))
def test_the_gpus_nms_equals_torchvisions(seed, usable, iou):
    torch.manual_seed(seed)
    boxes = torch.stack([some_boxes(600), some_boxes(600)])
    logits = torch.linspace(5, -5, 600).repeat(2, 1)
    logits[1, torch.randperm(600)[usable:]] = NO_SCORE
    for own, scores, kept in zip(boxes, logits, dense_nms(boxes, logits, iou), strict=True):
        rows = torch.nonzero(scores > NO_SCORE)[:, 0]
        assert kept.nonzero()[:, 0].tolist() == rows[nms(own[rows], scores[rows], iou)].tolist()
