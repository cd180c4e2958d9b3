"""torchvision detectors with random weights, scaled so that each stage has something to show."""

import torch
from torch import nn
from torchvision.models import get_model
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.ops import FrozenBatchNorm2d, MultiScaleRoIAlign

from tubelet.media import read_image
from tubelet_export.model.frames import as_tensor
from tubelet_server.engine.self_check import PHOTOS

ASTRONAUT, CHELSEA = (read_image(PHOTOS / name) for name in ("astronaut.jpg", "chelsea.jpg"))


def built(builder, **settings):
    torch.manual_seed(0)
    return get_model(builder, weights=None, weights_backbone=None, num_classes=4, **settings).eval()


def small(seed=0, **settings):
    """A model of the user's own making, with nothing at its default."""
    torch.manual_seed(seed)
    backbone = nn.Sequential(
        nn.Conv2d(3, 8, 5, 4, 2), FrozenBatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 16, 3, 2, 1)
    )
    backbone.out_channels = 16
    defaults = {
        "min_size": 96,
        "max_size": 160,
        "image_mean": [0.5, 0.4, 0.3],
        "image_std": [0.3, 0.2, 0.25],
        "rpn_anchor_generator": AnchorGenerator(((20, 45),), ((0.7, 1.6),)),
        "rpn_pre_nms_top_n_test": 200,
        "rpn_post_nms_top_n_test": 60,
        "rpn_nms_thresh": 0.6,
        "box_roi_pool": MultiScaleRoIAlign(["0"], 5, 0),
        "box_head": TwoMLPHead(16 * 25, 128),
        "box_predictor": FastRCNNPredictor(128, 4),
        "box_score_thresh": 0.1,
        "box_nms_thresh": 0.4,
        "box_detections_per_img": 30,
        "bbox_reg_weights": (8.0, 8.0, 4.0, 4.0),
    }
    return enliven(FasterRCNN(backbone, **defaults | settings))


@torch.no_grad()
def enliven(model):
    """Scale each layer to outputs of a steady spread on a photo, as training would."""

    def rescale(layer, _, output):
        if layer in spreads:
            gain = spreads.pop(layer) / output.std()
            for parameter in layer.parameters():
                parameter *= gain
            return output * gain

    spreads = {m: 1.0 for m in model.modules() if isinstance(m, nn.Conv2d | nn.Linear)}
    spreads |= {model.rpn.head.bbox_pred: 0.2, model.roi_heads.box_predictor.cls_score: 2.0}
    hooks = [layer.register_forward_hook(rescale) for layer in spreads]
    model.eval()([as_tensor(ASTRONAUT)])
    for hook in hooks:
        hook.remove()
    return model
