"""The HTML report, in headless Chromium."""

import os
import random
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from dbt_dex import Dex, Edit, Finding, Report
from dbt_dex.base.edits import FileChange
from tests.support.common import SHOP

MARKUP = "<img src=x onerror=alert(1)></script>"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("DBT_DEX_REQUIRE_TOOLS") == "1" else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a report's page. Any script error, CSP violation, dialog or request fails the test."""
    trouble, context = [], browser.new_context(offline=True, viewport={"width": 1280, "height": 900})
    expect.set_options(timeout=30_000)

    def open_page(report):
        page, url = context.new_page(), Dex(tmp_path).write_reports(report, tmp_path).as_uri()
        for event in ("pageerror", "console", "dialog"):
            page.on(event, lambda what: trouble.append(what))
        page.on("request", lambda request: request.url == url or trouble.append(request.url))
        page.goto(url)
        return page

    yield open_page
    context.close()
    assert trouble == []


def in_card(page, model, column):
    return page.locator(".card", has=page.get_by_title(model, exact=True)).locator(".column", has_text=column)


def placement(page):
    return page.locator(".cards").get_attribute("style")


def test_a_plan_can_be_explored_by_mouse_and_keyboard(shop, opened):
    project = shop({"models/about.yml": f"models: [{{name: revenue, description: '{MARKUP}'}}]"})
    staging = SHOP["models/stg_orders.sql"].replace("as amount,", f'* 2 as amount, 1 as "{MARKUP}",') + "where id > 1\n"
    dex = Dex(project.root, profiles_dir=project.root, reports=True)
    page = opened(dex.plan(MARKUP, [Edit("models/stg_orders.sql", staging)]))
    title = page.locator(".panel h3")

    expect(page.locator("h1")).to_have_text("The plan is ready, and it changes data")
    chart = page.locator(".chart").first
    expect(chart).to_contain_text("\u22121 row (33.3%)")
    before, after = (
        sum(i.bounding_box()["width"] for i in t.locator("i").all()) for t in chart.locator(".track").all()[:2]
    )
    assert after / before == pytest.approx(2 / 3, abs=0.02)
    expect(page.locator(".diff .line.added").last).to_contain_text("where id > 1")

    in_card(page, "stg_orders", "amount").click()
    expect(page.locator(".column.lit > :first-child")).to_have_text(["cents", "amount", "revenue"])
    page.keyboard.press("ArrowRight")
    expect(title).to_contain_text("revenue.revenue")
    for _ in range(2):
        page.keyboard.press("ArrowUp")
    expect(page.locator(".description")).to_have_text(MARKUP)
    page.keyboard.press("Escape")
    expect(title).to_have_count(0)

    page.keyboard.type("/<img\n")
    expect(title).to_contain_text(f"stg_orders.{MARKUP}")
    assert page.locator("img").count() == 0
    for move in ("+", "Shift+ArrowLeft", "0"):
        was = placement(page)
        page.keyboard.press(move)
        expect(page.locator(".cards")).not_to_have_attribute("style", was)
    was, stage = placement(page), page.locator(".stage").bounding_box()
    page.mouse.move(stage["x"] + 10, stage["y"] + 10)
    page.mouse.down()
    page.mouse.move(stage["x"] + 90, stage["y"] + 40)
    page.mouse.up()
    expect(page.locator(".cards")).not_to_have_attribute("style", was)
    expect(title).to_contain_text(MARKUP)  # A drag is no click.

    expect(page.locator("body")).to_have_css("background-color", "rgb(248, 248, 247)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 18, 21)")
    page.set_viewport_size({"width": 340, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_two_thousand_models_stay_few_elements_and_can_all_be_found(opened):
    chance, graph = random.Random(1), []
    for n in range(2000):
        parents = sorted({f"model.p.m{chance.randrange(n)}" for _ in range(2)}) if n > 20 else []
        columns = [
            {"name": c, "from": [[p, c, "copied"] for p in parents[:1]]} for c in ("id", "__proto__", f"own_{n}")
        ]
        box = {"id": f"model.p.m{n}", "name": f"m{n}", "kind": "model", "parents": parents, "tests": []}
        graph.append(box | {"state": "downstream" if parents else "changed", "columns": columns})
    findings = [Finding("c", "warning", f"About {box['name']}.", node=box["id"]) for box in graph]
    diffs = [FileChange(f"m{n}.sql", "model_sql", None, "select 1\n" * 9).diff() for n in range(2000)]
    cost = {"unit": "bytes", "spent": 2e9, "budget": 8e9}
    page = opened(Report({}, findings, diffs, cost, view="review", graph=graph))

    expect(page.locator(".count")).to_contain_text("2,000 nodes")
    for _ in range(10):
        page.get_by_label("Zoom in").click()
    expect(page.locator(".card").first).to_be_attached()
    assert page.locator("*").count() < 3000
    expect(page.locator("#to-cost")).to_contain_text("25%")
    page.get_by_label("Fit all").click()
    expect(page.locator(".card")).to_have_count(0)
    page.keyboard.type("/m1999.__proto\n")
    expect(page.locator(".column.chosen")).to_be_in_viewport()
    assert 1 < int(page.locator(".count").inner_text().split()[0]) < 30
    page.get_by_label("Filter the findings").fill("m1500.")
    page.locator(".finding").get_by_text("Show in the graph").click()
    expect(page.locator(".card.chosen b")).to_have_text("m1500")
    expect(page.locator(".card.chosen")).to_be_in_viewport()


def test_a_failure_is_a_page_too(opened):
    page = opened(Report(errors=[f"No `{MARKUP}`."]))
    expect(page.locator("h1")).to_have_text("The command could not run")
    expect(page.locator(".lead code")).to_have_text(MARKUP)
