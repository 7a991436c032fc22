"""The pages as a reviewer's browser sees them."""

import re
import shutil

import page_checks
import pandas as pd
import pytest
from conftest import CHECKOUT, results, run
from nbformat.v4 import new_code_cell, new_markdown_cell, new_output
from PIL import Image
from playwright.sync_api import sync_playwright

from lesion_audit.base.cache import PACKAGE
from lesion_audit.run import render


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
            browser.new_page(viewport={"width": 390, "height": 800}),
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
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path.name
        page.set_viewport_size({"width": 720, "height": 1000})  # A4 less its margins
        page.emulate_media(media="print")
        assert page.evaluate("document.documentElement.scrollWidth") <= 720, path.name
        assert not page.locator("details").first.is_visible()


def test_the_front_page_answers_three_questions_and_links_each_claim(built, browser):
    page = browser.new_page(viewport={"width": 1280, "height": 1000})
    page.goto((built / "reports/demo/index.html").as_uri())
    questions = ["May it be released?", "What does it depend on?", "Whom does it fail?"]
    assert page.locator(".findings h2").all_inner_texts() == questions
    release, depends, fails = (each.locator("li") for each in page.locator(".findings").all())
    verdicts = release.all_inner_texts()
    assert "not ready for release" in verdicts[0] and "also falls short" in verdicts[1]
    assert any(
        "the guarded model" in claim for claim in depends.locator("strong").all_inner_texts()
    )
    assert all("guarded model" in claim for claim in fails.locator("strong").all_inner_texts())
    assert "dark skin" in " ".join(fails.all_inner_texts())  # the planted fault
    assert fails.first.bounding_box()["y"] < 1000
    assert page.locator(".findings :is(img, table)").count() == 0
    claims = [
        text.removesuffix(" Evidence") for text in page.locator(".findings li").all_inner_texts()
    ]
    assert all(page.inner_text("main").count(claim) == 1 for claim in claims)
    for place, claim in enumerate(claims):
        page.goto((built / "reports/demo/index.html").as_uri())
        page.locator(".findings li a").nth(place).click()
        assert page.inner_text(":target") == claim


def test_findings_are_in_plain_words(built):
    findings = [finding["text"] for _, finding in page_checks.findings(built, "demo")]
    assert len(findings) > 25
    for text in findings:
        assert len(page_checks.INTERVAL.findall(text)) <= 2, text
        assert not re.search(r"[a-z]_[a-z]|: none|fewer by −|undefined|^[a-z]", text), text


def test_every_interval_link_and_figure_has_its_evidence(built):
    assert page_checks.intervals_in_no_table(built, "demo") == []
    assert page_checks.dead_links(built / "reports/demo") == []
    assert page_checks.figures_without_a_table(built, "demo") == []


def test_those_checks_catch_an_invented_interval_and_a_dead_link(built, tmp_path):
    limits = page_checks.limits_in_tables(built / "build/demo/steps/11_failure_search")
    low, high = 100 * limits[0]
    assert page_checks.is_among(f"{low:.0f}", f"{high:.0f}", limits)
    assert not page_checks.is_among(f"{low + 2:.1f}", f"{high:.1f}", limits)
    (tmp_path / "a.html").write_text('<a href="b.csv">b</a> <a href="#c">c</a>')
    assert len(page_checks.dead_links(tmp_path)) == 2


def test_each_figure_and_table_can_be_published_from(built, browser):
    folder = built / "reports/demo"
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto((folder / "05_subgroup_breakdown.html").as_uri())
    shown = page.locator("main :is(figure, table)").count()
    assert page.locator(".files").count() == shown > 10
    table = page.locator(".audit:has(table)").first
    saved = {
        a.inner_text(): folder / a.get_attribute("href") for a in table.locator(".files a").all()
    }
    cells = table.locator("td").all_text_contents()
    assert list(pd.read_csv(saved["CSV"], dtype=str).to_numpy().flat) == cells
    assert " & ".join(cells[:3]) in saved["LaTeX"].read_text("utf-8")

    names = table.locator("td").first
    left = names.bounding_box()["x"]
    assert table.locator(".scroll").evaluate(
        "box => { box.scrollLeft = 999; return box.scrollLeft }"
    )
    assert names.bounding_box()["x"] == left

    picture = page.locator("#figure-subgroups img")
    worst = results(built, "demo", "subgroups").query(
        "model == 'guarded_fusion' and group == 'V-VI' and metric == 'cancer_sensitivity'"
    )
    assert f"from {worst['estimate'].item():.0%}" in picture.get_attribute("alt")
    picture.click()
    assert page.url == (folder / "figures/subgroups.png").as_uri()
    assert round(Image.open(folder / "figures/subgroups.png").info["dpi"][0]) == 300


def test_every_key_of_a_table_of_estimates_is_explained(built):
    explained = set(re.findall(r"^(\w+):", (PACKAGE / "run/templates/keys.yaml").read_text(), re.M))
    for path in (built / "reports/demo/tables").glob("*.csv"):
        columns = list(pd.read_csv(path, nrows=0))
        if "estimate" in columns:
            assert set(columns[: columns.index("estimate")]) <= explained, path.name


def test_prose_goes_with_the_output_that_never_came():
    def code(source, shows=False):
        return new_code_cell(source, outputs=[new_output("stream", text="x")] if shows else [])

    prose = new_markdown_cell
    cells = [prose("## Kept"), code("x = 1"), prose("Promised"), code("if no: page.table(x)")]
    cells += [prose("Method"), code("y = 2"), prose("Result"), code("page.say(y)", shows=True)]
    cells += [
        prose("## Empty"),
        prose("### Deeper"),
        code("if no: page.figure(x)"),
        prose("## Limits"),
    ]
    kept = [c.source for c in render._without_dead_prose(cells) if c.cell_type == "markdown"]
    assert kept == ["## Kept", "Method", "Result", "## Limits"]


def test_an_authors_report_has_their_names_and_statements_and_no_papers(tmp_path, small):
    study = small(
        papers=False,
        external=None,
        names={"guarded_fusion": "Dermabot & co", "sex female": "ladies", "melanoma": "MM"},
        statements={"ethics": "Approved as 12/34."},
        cohort={"photos": None},
        notebooks={"03_fusion_vs_image": None, "05_subgroup_breakdown": None},
    )
    assert run(tmp_path, "reports", study) == 0
    folder = tmp_path / "reports/mine"
    code = r'<details class="(code|source)">.*?</details>|<footer>.*?</footer>'
    text = re.sub(
        code, "", "".join(p.read_text("utf-8") for p in folder.glob("*.html")), flags=re.S
    )
    assert all(name in text for name in ["Dermabot &amp; co misses", "ladies", "MM", "12/34"])
    assert not re.search("pilot|Arthur|Published figures", text)
    assert "guarded_fusion" in set(results(tmp_path, "mine", "subgroups")["model"])
    assert r"Dermabot \& co" in "".join(p.read_text("utf-8") for p in folder.rglob("*.tex"))
    assert page_checks.dead_links(folder) == []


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
