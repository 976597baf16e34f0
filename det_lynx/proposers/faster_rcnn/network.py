"""The layers between the ViT and a task's rows, built from Detectron2's parts.

Shapes: B images, G patches a side, D backbone width, R regions, C classes.
Boxes are xyxy on a *canvas* of 16 units a patch, since Detectron2 needs strides that are powers of two.
"""

import warnings

import torch
import torch.nn.functional as F
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone, FastRCNNOutputLayers, ROIHeads
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.matcher import Matcher
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.proposal_generator import RPN, StandardRPNHead
from detectron2.modeling.roi_heads import FastRCNNConvFCHead
from detectron2.structures import Boxes, Instances, pairwise_ioa
from torch import Tensor, nn

from det_lynx.config import NetworkSettings

CELL = 16
STRIDES = {"p3": 8, "p4": 16, "p5": 32, "p6": 64}
POOLED_LEVELS, POOLED_SIDE = ("p3", "p4", "p5"), 7
ANCHOR_STRIDES, ANCHOR_SHAPES = (3.2, 4.8), (0.5, 1, 2)
TRAINING_REGIONS = 64  # an image
BACKGROUND, NOT_DRAWN = 0, -1  # Detectron2's labels for anchors

warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")  # Detectron2's anchors raise it


class Pyramid(Backbone):
    """A simple feature pyramid: every level comes from the ViT's last tokens."""

    def __init__(self, width: int, channels: int) -> None:
        super().__init__()
        self.lateral = nn.Linear(width, channels)
        self.levels = nn.ModuleDict(
            {
                name: nn.Sequential(
                    nn.ConvTranspose2d(channels, channels, 2, stride=2)
                    if stride < CELL
                    else nn.AvgPool2d(stride // CELL, ceil_mode=True),
                    nn.Conv2d(channels, channels, 3, padding=1, bias=False),
                    nn.GroupNorm(1, channels),
                )
                for name, stride in STRIDES.items()
            }
        )
        self._out_features, self._out_feature_strides = list(STRIDES), STRIDES
        self._out_feature_channels = dict.fromkeys(STRIDES, channels)

    def forward(self, patches: Tensor) -> dict[str, Tensor]:
        """(B, G, G, D) to each level's (B, channels, H, W)."""
        narrow = self.lateral(patches).permute(0, 3, 1, 2)
        return {name: level(narrow).float() for name, level in self.levels.items()}


class ProposalNetwork(RPN):
    """Detectron2's, which would take a crowd for background. True objects need a boolean field `crowd`."""

    def label_and_sample_anchors(
        self, anchors: list[Boxes], gt_instances: list[Instances]
    ) -> tuple[list[Tensor], list[Tensor]]:
        labels, boxes = super().label_and_sample_anchors(anchors, [one[~one.crowd] for one in gt_instances])
        for drawn, objects in zip(labels, gt_instances, strict=True):
            in_crowd = (pairwise_ioa(objects.gt_boxes[objects.crowd], Boxes.cat(anchors)) > 0.5).any(dim=0)
            drawn[in_crowd & (drawn == BACKGROUND)] = NOT_DRAWN
        return labels, boxes


class Body(nn.Module):
    """All that has no pretrained weights and names no class."""

    def __init__(self, width: int, shape: NetworkSettings) -> None:
        super().__init__()
        self.pyramid = Pyramid(width, shape.channels)
        strides = [level.stride for level in self.pyramid.output_shape().values()]
        anchors = DefaultAnchorGenerator(
            sizes=[[stride * times for times in ANCHOR_STRIDES] for stride in strides],
            aspect_ratios=[ANCHOR_SHAPES],
            strides=strides,
        )
        self.rpn = ProposalNetwork(
            in_features=list(STRIDES),
            head=StandardRPNHead(in_channels=shape.channels, num_anchors=anchors.num_anchors[0]),
            anchor_generator=anchors,
            anchor_matcher=Matcher([0.3, 0.6], [0, -1, 1], allow_low_quality_matches=True),
            box2box_transform=Box2BoxTransform(weights=(1, 1, 1, 1)),
            batch_size_per_image=256,
            positive_fraction=0.5,
            pre_nms_topk=(3 * shape.proposals,) * 2,
            post_nms_topk=(shape.proposals,) * 2,
            box_reg_loss_type="giou",
            loss_weight={"loss_rpn_loc": 2.0},
        )
        pooled = ShapeSpec(channels=shape.channels, height=POOLED_SIDE, width=POOLED_SIDE)
        self.box_head = FastRCNNConvFCHead(pooled, conv_dims=[], fc_dims=[shape.head_width] * 2)
        self.box_rows = nn.Linear(shape.head_width + width, 4)
        nn.init.zeros_(self.box_rows.weight)
        nn.init.zeros_(self.box_rows.bias)

    def hidden_matrices(self) -> list[nn.Parameter]:
        parts = self.pyramid, self.rpn.rpn_head.conv, self.box_head
        return [one for part in parts for one in part.parameters() if one.ndim > 1]


class RegionHeads(ROIHeads):
    """One task's second stage.

    Its rows read the box head, and also the ViT's mean token in the region. The box head was trained on the
    first task's classes, and keeps little of what tells later ones apart.
    """

    def __init__(self, body: Body, classes: int) -> None:
        super().__init__(
            num_classes=classes,
            batch_size_per_image=TRAINING_REGIONS,
            positive_fraction=0.25,
            proposal_matcher=Matcher([0.5], [0, 1]),
        )
        self.pooler = ROIPooler(
            POOLED_SIDE,
            scales=[1 / STRIDES[name] for name in POOLED_LEVELS],
            sampling_ratio=0,
            pooler_type="ROIAlignV2",
            canonical_box_size=POOLED_SIDE * CELL,
        )
        self.box_head = body.box_head
        self.rows = FastRCNNOutputLayers(
            ShapeSpec(channels=body.box_rows.in_features),
            box2box_transform=Box2BoxTransform(weights=(10, 10, 5, 5)),
            num_classes=classes,
            cls_agnostic_bbox_reg=True,
            box_reg_loss_type="giou",
            loss_weight={"loss_box_reg": 4.0},
        )
        self.rows.bbox_pred = body.box_rows

    def forward(self, levels: dict[str, Tensor], patches: Tensor, regions: Boxes) -> tuple[Tensor, Tensor]:
        """One image's logits (R, C + 1) with the background last, and box deltas (R, 4)."""
        pooled = self.pooler([levels[name] for name in POOLED_LEVELS], [regions])
        return self.rows(torch.cat([self.box_head(pooled), mean_tokens(patches, regions.tensor)], dim=1))


def mean_tokens(patches: Tensor, boxes: Tensor) -> Tensor:
    """(G, G, D) and (R, 4) to (R, D) of unit variance, weighted to the middle, where the object is."""
    places = CELL * (torch.arange(len(patches), device=boxes.device) + 0.5)
    centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    spread = (sides / 4).clamp(min=CELL / 3)
    across, down = (-((places - centres[..., None]) / spread[..., None]).square() / 2).softmax(-1).unbind(1)
    means = (down[:, :, None] * across[:, None]).flatten(1) @ patches.flatten(0, 1)
    return F.layer_norm(means, means.shape[1:])
