"""torchvision's operators, and a whole detector."""

import pytest
import torch
from agreement import DEVICE, INF, NAN, agree, sample
from torch import nn
from torchvision import ops
from torchvision.models import detection

import braze


def draw_boxes(count, extent=12):
    corners = torch.rand(count, 2) * extent - 2
    return torch.cat([corners, corners + torch.rand(count, 2) * 8], 1)


def test_suppression():
    def model(boxes, scores, groups):
        return ops.nms(boxes, scores, 0.3), ops.batched_nms(boxes, scores, groups, 0.3)

    # torchvision changes its method above 1,000 boxes.
    calls = [
        (draw_boxes(n), torch.randperm(n).float(), torch.randint(3, (n,))) for n in (40, 0, 1, 1100)
    ]
    agree(model, *calls, dynamic_shapes=[{0: "n"}] * 3)


def test_suppression_of_a_long_sum_of_dynamic_sizes():
    def model(boxes, scores):
        kept = torch.cat([(scores // 1 == i).nonzero()[:300, 0] for i in range(24)])
        return ops.nms(boxes[kept], scores[kept], 0.3)

    agree(model, (draw_boxes(60), torch.rand(60) * 50))


def test_regions():
    def model(x, boxes):
        regions = torch.cat([torch.arange(len(boxes))[:, None] % 2, boxes], 1)
        aligned = ops.roi_align(x, regions, (2, 3), 0.7, aligned=True)
        return aligned, ops.roi_align(x, regions, 2, 1.0, 2), ops.roi_pool(x, regions, 3, 0.7)

    x = sample(2, 3, 8, 9)
    agree(model, (x, draw_boxes(5)), (x, draw_boxes(5, 30)))


def test_a_region_reads_only_its_own_pixels():
    image = torch.ones(1, 1, 16, 16)
    image[..., 0, 0], image[..., 10, 10] = NAN, INF
    regions = torch.tensor([[0, 8.0, 8, 10, 10], [0, 2, 2, 15, 7], [0, 2, 2, 7, 15]])
    agree(lambda x, regions: ops.roi_align(x, regions, 2), (image, regions))


@pytest.mark.parametrize("pixel", [(0, 0), (0, 5), (5, 0)])
def test_a_region_that_leaves_the_image_or_is_empty(pixel):
    image = torch.ones(1, 1, 8, 8)
    image[0, 0][pixel] = NAN
    regions = torch.tensor([[0, 4.0, 6, 7, 14], [0, 6, 4, 14, 7], [0, 3, 3, 3, 6]])
    agree(lambda x, regions: ops.roi_align(x, regions, 2, aligned=True), (image, regions))


def test_deformable_convolution():
    def model(x, offset, weight, mask):
        return ops.deform_conv2d(x, offset, weight, stride=(1, 2), padding=1, mask=mask)

    shapes = (2, 4, 5, 6), (2, 36, 5, 3), (6, 2, 3, 3), (2, 18, 5, 3)
    agree(model, tuple(sample(*x, dtype=torch.float64) for x in shapes))


@torch.no_grad()
def test_mask_r_cnn_from_images_to_masks():
    backbone = nn.Conv2d(3, 4, 8, 8)
    backbone.out_channels = 4
    model = detection.MaskRCNN(
        backbone,
        min_size=48,
        max_size=64,
        rpn_anchor_generator=detection.rpn.AnchorGenerator(((16, 32),)),
        rpn_post_nms_top_n_test=20,
        box_roi_pool=ops.MultiScaleRoIAlign(["0"], 2, 2),
        box_head=detection.faster_rcnn.TwoMLPHead(16, 8),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(8, 3),
        mask_roi_pool=ops.MultiScaleRoIAlign(["0"], 4, 2),
        mask_head=nn.Identity(),
        mask_predictor=nn.Conv2d(4, 3, 1),
    ).eval()
    compiled = braze.compile(model, ([torch.rand(3, 40, 50)],), device=DEVICE)
    images = [torch.rand(3, 40, 50)]
    expected = model(images)
    assert len(expected[0]["boxes"]) > 3
    torch.testing.assert_close(compiled(images), expected, rtol=1e-4, atol=1e-4)
