# REQUIRES: chromium
# RUN: %python %s %t %S/Inputs
"""The page of --html, used with mouse and keys in headless Chromium."""

import json
import pathlib
import sys

from browser import Browser
from datasets import run, run_cases

NET, HOSTILE = f"{sys.argv[2]}/net.prototxt", f"{sys.argv[2]}/hostile.prototxt"
SHOWN = ".pane:not([hidden])"


def visit(*words):
    run("dpt-inspect", *words, "--html", "page.html")
    browser.open("page.html")


def test_before_and_after():
    visit(NET, "--devices=2", "--shards=2", "--bucket-size=0.005")
    assert len(browser.texts(f"{SHOWN} .collective")) == 2
    roles = "forward", "gradient", "update", "collective"
    fills = [f"getComputedStyle(document.querySelector('{SHOWN} .{role} path')).fill" for role in roles]
    assert len(set(map(browser.evaluate, fills))) == len(roles)
    browser.click(f"{SHOWN} .forward", "MaxPool")
    assert "2x16x4x4 split" in browser.texts("#details")[0]
    browser.click("#show-before")
    assert browser.texts(f"{SHOWN} .forward") and not browser.texts(f"{SHOWN} .collective")
    assert "8x16x4x4 split" in browser.texts("#details")[0]


def test_click_and_follow_links():
    visit(NET, "--devices=2", "--bucket-size=0.005")
    browser.click(f"{SHOWN} .gradient", "FCGradient")
    assert browser.texts("#details h2") == ["FCGradient score"]
    assert "sums over the batch" in browser.texts("#details")[0]
    browser.click("#details a", "Allreduce bucket 0")
    assert "bucket 0" in browser.texts(".selected")[0] and len(browser.texts(".near")) == 2
    browser.click(f"{SHOWN} .update", "3 ops")
    browser.click("#details a", "Update conv")
    assert "momentum=0.9" in browser.texts("#details")[0]
    browser.press("Escape")
    assert not browser.texts(".selected") and browser.evaluate("document.getElementById('details').hidden")


def test_search():
    visit(NET, "--devices=2")
    browser.type("#search", "POOLGRAD")
    assert [text.split() for text in browser.texts(".match")] == [["MaxPoolGradient", "pool"]]
    browser.type("#search", "conv_w")
    assert browser.texts("#matches") == ["4 found; Enter steps"]
    for expected in "Conv conv", "ConvGradient conv", "Allreduce bucket 0", "Update conv", "Conv conv":
        browser.press("Enter")
        assert browser.texts("#details h2") == [expected]
    browser.type("#search", "(absent")
    assert browser.texts("#matches") == ["none found"] and not browser.texts(".match")


def test_charts_lead_to_the_graph():
    visit(NET, "--devices=2", "--bucket-size=0.005")
    browser.click("#show-before")
    browser.click("#buckets .mark", "bucket 1")
    assert browser.texts("#details h2") == ["Allreduce bucket 1"]
    browser.click("#memory .mark", "MaxPoolGradient")
    assert browser.texts("#details h2") == ["MaxPoolGradient pool"]


def test_zoom_and_map_of_a_deep_net():
    layers = ['input: "t0" input_shape { dim: 2 dim: 3 }']
    for i in range(30):
        layers += [f'layer {{ name: "fc{i}" type: "InnerProduct" bottom: "t{i}" top: "t{i + 1}"']
        layers += ['inner_product_param { num_output: 3 weight_filler { type: "xavier" } } }']
    layers += ['layer { name: "prob" type: "Softmax" bottom: "t30" top: "prob" }']
    pathlib.Path("deep").write_text("\n".join(layers))
    visit("deep", "--devices=2")
    pane = f"document.querySelector('{SHOWN}')"
    assert browser.evaluate(f"{pane}.scrollTop") == 0
    browser.click("#map")
    assert browser.evaluate(f"{pane}.scrollTop") > 0
    browser.click("#zoom-fit")
    assert browser.evaluate(f"{pane}.scrollHeight <= {pane}.clientHeight")


def test_curves_of_a_real_run():
    run("dpt-compile", NET, "-o", "plan")
    run("dpt-run", "plan", "--synthetic", "--iters=5", "--log=log")
    visit("plan", "--log=log")
    assert browser.texts("#curves h3") == ["loss, by update", "accuracy, by update"]
    assert len(browser.texts("#curves circle")) == 10


def test_long_log_that_is_still_being_written():
    lines = [{"iter": i, "phase": "train", "loss": None if i == 700 else 1 / i, "outputs": {}} for i in range(1, 5001)]
    lines += [{"iter": 5000, "phase": "test", "loss": 0.5, "outputs": {"<b>top</b>": 0.25, "lost": None}}]
    text = "\ufeff" + "".join(json.dumps(line) + "\r\n" for line in lines) + '\r\n{"iter": 50'
    pathlib.Path("log").write_bytes(text.encode())
    visit(NET, "--log=log")
    assert browser.texts("#curves h3") == ["loss, by update", "<b>top</b>, by update", "lost, by update"]
    assert "test: ends at 0.5" in browser.texts("#curves .key")
    path = browser.evaluate("document.querySelector('.curve').getAttribute('d')")
    assert path.count("M") == 2 and 400 < path.count("L") < 500


def test_hostile_names_stay_text():
    visit(HOSTILE, "--devices=2")
    for view in "before", "after":
        browser.click(f"#show-{view}")
        browser.click(f"{SHOWN} .forward", "</script><script>window.hit=1</script>")
        assert "<img src=x onerror='window.hit=1'>" in browser.texts("#details b")
        browser.type("#search", "<!-- {{data}}")
        browser.press("Enter")
        assert browser.texts("#details h2") == ["Cast <!-- {{data}} \\x0a\\x1b[2J\\xffé\\"]
    assert browser.evaluate("[window.hit, document.images.length, document.scripts.length]") == [None, 0, 2]


def test_net_without_shapes():
    pathlib.Path("net").write_text('external_input: "data" op { type: "AveragedLoss" input: "data" output: "loss" }')
    visit("net")
    assert "cannot train" in browser.texts("#missing")[0] and "unknown" in browser.texts("#figures b")
    browser.click(f"{SHOWN} .forward")
    assert browser.texts("#details h2") == ["AveragedLoss loss"]


with Browser() as browser:
    run_cases(globals())
    assert not browser.problems, browser.problems
    assert all(address.endswith("/page.html") for address in browser.requests), browser.requests
