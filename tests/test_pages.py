"""The pages as a reviewer's browser sees them."""

import re
import shutil
from urllib.parse import unquote

import pandas as pd
import pytest
from conftest import CHECKOUT, run
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def test_pages_are_whole_offline_and_fit_a_phone_and_paper(built, browser):
    folder = built / "reports" / "demo"
    pages = sorted(folder.glob("*.html"))
    assert len(pages) >= 4
    for path in pages:
        page, requests, complaints = (
            browser.new_page(viewport={"width": 400, "height": 800}),
            [],
            [],
        )
        page.on("request", lambda request, seen=requests: seen.append(request.url))
        page.on("console", lambda message, seen=complaints: seen.append(message.text))
        page.goto(path.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert complaints == []
        assert "Synthetic data" in page.inner_text(".banner")
        assert "not a diagnostic device" in page.inner_text("footer")
        assert page.locator(".findings li").count() > 0
        assert page.locator("details").count() > 0 == page.locator("details[open]").count()
        assert page.evaluate("[...document.images].every(i => i.alt && i.naturalWidth)")
        links = page.eval_on_selector_all("a", "all => all.map(a => a.getAttribute('href'))")
        assert {each.name for each in pages} <= set(links)
        for file, _, anchor in (unquote(link).partition("#") for link in links):
            assert (folder / file).is_file(), file
            assert not anchor or f'id="{anchor}"' in (folder / file).read_text("utf-8"), anchor
        assert page.evaluate("document.documentElement.scrollWidth") <= 400, path.name
        page.set_viewport_size({"width": 720, "height": 1000})  # A4 less its margins
        page.emulate_media(media="print")
        assert page.evaluate("document.documentElement.scrollWidth") <= 720, path.name
        assert not page.locator("details").first.is_visible()


def test_the_front_page_answers_three_questions_and_links_each_claim(built, browser):
    page = browser.new_page()
    page.goto((built / "reports/demo/index.html").as_uri())
    questions = ["May it be released?", "What does it depend on?", "Whom does it fail?"]
    assert page.locator(".findings h2").all_inner_texts()[:3] == questions
    claim = page.locator(".findings li").last
    text = claim.inner_text().removesuffix(" Evidence")
    claim.locator("a").click()
    assert page.inner_text(":target") == text


def test_reports_hold_no_id_path_or_warning(built):
    for path in (built / "reports" / "demo").rglob("*"):
        if path.suffix in (".html", ".csv"):
            text = re.sub(r"base64,[^\"]+", "", path.read_text("utf-8"))
            assert not re.search(r"\b(S\d{6}|P\d{5})\b|Warning|\bnan\b(?!</span>)", text), path
            assert built.name not in text and str(CHECKOUT) not in text


def test_users_text_stays_text_and_photos_stay_private(tmp_path, small, browser):
    hostile = ["<b>=1+1", "=SUM(A1) $x^$"]
    table = pd.read_csv(tmp_path / "cohort.csv", dtype=str)
    table["diagnosis"] = table["diagnosis"].replace(["nevus", "keratosis"], hostile)
    table.to_csv(tmp_path / "cohort.csv", index=False)
    assert run(tmp_path, "reports", small(title="<script>x</script>")) == 0
    page = browser.new_page()
    page.goto((tmp_path / "reports/mine/01_data_profile.html").as_uri())
    assert all(label in page.inner_text("main") for label in hostile)
    assert page.locator("b, script").count() == 0
    assert "\n'=SUM(A1)" in (tmp_path / "reports/mine/tables/counts.csv").read_text()
    assert page.locator("img[src^='data:image/jpeg']").count() == 0
    assert (tmp_path / "build/mine/galleries/duplicates.jpg").exists()
    assert not list((tmp_path / "reports").rglob("*.jpg"))
