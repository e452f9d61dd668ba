"""Reports and profiles as HTML."""

from html.parser import HTMLParser

import pytest
from agreement import sample
from torch import nn

import braze

NAME = """<img src=x onerror="alert('&amp;')"></td></style><!--"""
TAGS = {
    "html",
    "head",
    "meta",
    "title",
    "body",
    "div",
    "style",
    "table",
    "caption",
    "tr",
    "th",
    "td",
}


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(text)

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)

    def shows(self, text):
        return any(text in each for each in self.texts)


def compile_named(**options):
    model = nn.Sequential()
    model.add_module(NAME, nn.Sequential(nn.Linear(256, 256), nn.ReLU()))
    x = sample(4, 256)
    return braze.compile(model.eval(), x, dynamic_shapes=[{0: "rows"}], **options), x


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_a_profile_shows_each_kernel_and_keeps_names_as_text(device, tmp_path):
    compiled, x = compile_named(device=device)
    profile = compiled.profile(x)
    profile.save(tmp_path / "profile.html")
    saved = Page((tmp_path / "profile.html").read_text())
    assert profile.kernels[0].fused.startswith("matmul, add")
    for page in (saved, Page(profile._repr_html_())):
        assert page.tags <= TAGS
        assert page.shows(NAME)
        assert page.shows(profile.kernels[0].fused)
        assert page.shows("GFLOP/s in float32") == (device == "cpu")
        assert page.shows("Bank conflicts") == (device == "sim")
    assert saved.shows("float32[rows, 256]")


def test_a_loaded_model_knows_what_its_kernels_fuse(tmp_path):
    compiled, x = compile_named()
    compiled.save(tmp_path / "m.braze")
    (kernel,) = braze.load(tmp_path / "m.braze").profile(x).kernels
    assert kernel.fused == compiled.profile(x).kernels[0].fused != ""


def test_a_report_keeps_names_as_text(tmp_path):
    report = compile_named(quantize="int8")[0].report()
    report.save(tmp_path / "report.html")
    for text in ((tmp_path / "report.html").read_text(), report._repr_html_()):
        assert Page(text).tags <= TAGS
        assert Page(text).shows(NAME)


def test_a_model_without_kernels_has_a_page():
    x = sample(0)
    assert Page(braze.compile(lambda y: None, x).profile(x)._repr_html_()).shows("0.000 ms in all")
