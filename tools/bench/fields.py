"""Times FFTs, factorizations and detection beside eager PyTorch, and SSDLite beside ONNX Runtime.

    python tools/bench/fields.py [--only rfft nms]

All run on one thread. The two take turns, and each figure is the median of the turns' medians.
Braze's result is first checked against eager PyTorch's, on inputs that it was not compiled with.
"""

from __future__ import annotations

import argparse
import functools
import io
import statistics
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torchvision
from speed import median_ms
from torch import Tensor, linalg, rand, randn
from torchvision import ops

import braze

_TURNS, _TURN_SECONDS = 5, 0.2


class Case(NamedTuple):
    function: Callable[..., Any]
    make_inputs: Callable[[], tuple[Any, ...]]
    distill: Callable[[Any], Any] = lambda result: result
    """What of a result is unique, as the signs of eigenvectors are not."""
    make_peer: Callable[..., Callable[..., Any]] | None = None
    """From the function and an example. Without it, the peer is eager PyTorch."""


def _make_boxes(count: int, extent: float) -> Tensor:
    corners = rand(count, 2) * extent * 0.8
    return torch.cat([corners, corners + (rand(count, 2) * 0.17 + 0.03) * extent], 1)


def _make_symmetric(*shape: int) -> tuple[Tensor]:
    x = randn(shape)
    return (x + x.mT,)


def _list_factorizations(name: str, *shape: int) -> dict[str, Case]:
    return {
        f"qr of {name}": Case(lambda a: linalg.qr(a), lambda: (randn(shape),), lambda y: y.Q @ y.R),
        f"svd of {name}": Case(
            lambda a: linalg.svd(a),
            lambda: (randn(shape),),
            lambda y: (y.S, y.U @ y.S.diag_embed() @ y.Vh),
        ),
        f"eigh of {name}": Case(
            lambda a: linalg.eigh(a),
            lambda: _make_symmetric(*shape),
            lambda y: (y[0], y[1] @ y[0].diag_embed() @ y[1].mT),
        ),
    }


def _make_detector() -> torch.nn.Module:
    model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    # With fresh statistics all scores would tie.
    for norm in (x for x in model.modules() if isinstance(x, torch.nn.BatchNorm2d)):
        norm.momentum = 1.0
    model.head.train()(list(model.backbone.train()(randn(4, 3, 320, 320)).values()))
    return model.eval()


def _to_onnx_runtime(model: torch.nn.Module, example: tuple[Any, ...]) -> Callable[..., Any]:
    import onnxruntime

    file = io.BytesIO()
    torch.onnx.export(model, example, file, input_names=["image"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    return lambda images: session.run(None, {"image": images[0].numpy()})


def list_cases() -> dict[str, Case]:
    window = torch.hann_window(400)
    return {
        "rfft of 1000 x 400": Case(lambda x: torch.fft.rfft(x), lambda: (randn(1000, 400),)),
        "rfft of 1000 x 1024": Case(lambda x: torch.fft.rfft(x), lambda: (randn(1000, 1024),)),
        "stft of 30 s": Case(
            lambda x: torch.stft(x, 400, 160, window=window, return_complex=True),
            lambda: (randn(480_000),),
        ),
        "nms of 5000 boxes": Case(
            lambda boxes, scores: ops.nms(boxes, scores, 0.5),
            lambda: (_make_boxes(5000, 1000), rand(5000)),
        ),
        "roi_align of 300 regions": Case(
            lambda x, boxes: ops.roi_align(x, [boxes], 7, 1 / 16, 2),
            lambda: (randn(1, 256, 50, 50), _make_boxes(300, 800)),
        ),
        **_list_factorizations("128 x 128", 128, 128),
        **_list_factorizations("2000 x 8 x 8", 2000, 8, 8),
        "ssdlite320": Case(
            _make_detector(),
            lambda: ([rand(3, 320, 320)],),
            lambda y: y[0]["scores"][:10],
            _to_onnx_runtime,
        ),
    }


def measure(case: Case) -> tuple[float, float]:
    """The peer's milliseconds, and Braze's."""
    example, *unseen = (case.make_inputs() for _ in range(4))
    compiled = braze.compile(case.function, example, threads=1, verify=False, cache=False)
    results = (case.distill(each(*unseen[0])) for each in (compiled, case.function))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)
    peer = case.make_peer(case.function, example) if case.make_peer else case.function
    calls = [[functools.partial(each, *x) for x in unseen] for each in (peer, compiled)]
    turns = [[median_ms(own, _TURN_SECONDS) for own in calls] for _ in range(_TURNS)]
    theirs, ours = map(statistics.median, zip(*turns, strict=True))
    return theirs, ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", default=[""], help="the beginnings of cases' names")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    print(f"{'':26}{'peer ms':>10}{'Braze ms':>10}{'speed-up':>10}")
    for name, case in list_cases().items():
        if name.startswith(tuple(options.only)):
            theirs, ours = measure(case)
            print(f"{name:26}{theirs:10.3f}{ours:10.3f}{theirs / ours:9.2f}x", flush=True)


if __name__ == "__main__":
    main()
