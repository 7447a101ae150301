import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.service.running import ENDLESS, Server, eventually, file_of

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser, server):
    with browser.new_page() as page:
        errors, addresses = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: addresses.append(request.url))
        page.goto(server.url)
        expect(page.locator("#verdict")).to_be_visible()
        yield page
        assert not errors
        assert all(address.startswith(server.url) for address in addresses)


ORDERS = "orders.csv", "user,item,count\nann,tea,2\n<b>bob</b>,jam,1\n<b>bob</b>,tea,1\n=cy,tea,4\n"
PRICES = "prices.csv", "item,value\ntea,3.5\nwine,100\n"
RING = "ring.txt", "0 1\n1 2\n0 2\n2 3\n"


def file(name, content):
    return {"name": name, "mimeType": "text/plain", "buffer": content.encode() if isinstance(content, str) else content}


def give(page, number, named):
    page.get_by_label(f"file of operand {number}").set_input_files(file(*named))


def run(page):
    page.press("#einsum", "Enter")


def show_bill(page):
    page.fill("#einsum", "bill[u] = sum[i] O[u,i] * P[i]")
    page.set_input_files("#files", [file(*PRICES), file(*ORDERS)])
    run(page)
    expect(page.locator("#result tr")).to_have_text(["uvalue", "<b>bob</b>3.5", "=cy14", "ann7"])


def test_each_example_draws_its_hypergraph_and_both_plans(page):
    for title, indices in {"MTTKRP": 4, "SDDMM": 3, "Triangles": 3, "Matrix chain": 4}.items():
        page.get_by_role("button", name=title).click()
        for scheduler in ("default", "cost"):
            expect(page.locator(f"#{scheduler} pre").first).to_contain_text("for ")
            expect(page.locator(f"#{scheduler} .tree .given")).to_have_count(3)
        expect(page.locator("#hypergraph .index")).to_have_count(indices)
        expect(page.locator("#hypergraph .edge")).to_have_count(3)


def test_files_and_random_data_are_run_and_then_discarded(page, server):
    before = server.get("/v1/tensors").json()
    page.fill("#einsum", "ij,jk,k->i")
    page.get_by_label("file of operand 0").set_input_files(
        {"name": "ring.edges", "mimeType": "text/plain", "buffer": b"0 1\n1 2\n2 0\n"}
    )
    expect(page.get_by_label("shape of operand 0")).to_have_value("3 x 3")
    dropped = page.evaluate_handle(
        "() => { const data = new DataTransfer(); data.items.add(new File(['3 3 1.5'], 'b.tns')); return data }"
    )
    page.get_by_label("tensor of operand 1").dispatch_event("drop", {"dataTransfer": dropped})
    expect(page.get_by_label("nonzeros of operand 1")).to_have_value("1")
    page.get_by_label("shape of operand 2").fill("3")
    page.click("#random")
    expect(page.locator("#verdict")).to_contain_text("The results agree")
    expect(page.locator("#cost")).to_contain_text("actual")
    page.get_by_role("button", name="SDDMM").click()
    eventually(lambda: server.get("/v1/tensors").json() == before)


def test_a_program_gets_a_row_for_each_operand(page):
    page.get_by_role("button", name="Low-rank loss").click()
    expect(page.locator("#cost .tree")).to_contain_text("loss[]")
    page.fill("#einsum", "# A[z]\nlet t[i] = sum[j] abs(A[i,j]) * x[j]\ny[i] = 1e3 * alpha * t[i] + x[i]")
    expect(page.locator(".operand code")).to_have_text(["A[i,j]", "x[j]", "alpha[]"])


def test_digits_are_labels(page):
    page.get_by_role("button", name="Triangles").click()
    page.fill("#einsum", "a1,12,2a->1")
    page.get_by_role("button", name="Compare plans").click()
    expect(page.locator("#cost .tree")).to_contain_text("x1[1,2]")
    expect(page.locator("#hypergraph .index")).to_have_count(3)


def test_an_error_is_shown_as_text(page):
    page.fill("#einsum", "<b>ij</b>")
    page.get_by_role("button", name="Compare plans").click()
    expect(page.locator("#error")).to_contain_text("<")
    expect(page.locator("b")).to_have_count(0)


@pytest.mark.slow
def test_the_examples_with_data_show_their_answers(page):
    for title, text in {
        "Cost of each dish": "pancakes1.5",
        "Shared neighbours": "Uruguay",
        "Jaccard": "Suriname",
    }.items():
        page.get_by_role("button", name=title).click()
        expect(page.locator("#result")).to_contain_text(text)
        expect(page.locator("#verdict")).to_contain_text("The results agree")
    expect(page.locator("#result canvas")).to_be_visible()


def test_an_answer_has_its_names_as_text_and_a_download(page):
    show_bill(page)
    expect(page.locator("b")).to_have_count(0)
    with page.expect_download() as download:
        page.get_by_text("Download CSV").click()
    assert download.value.path().read_text().splitlines()[1:] == ["<b>bob</b>,3.5", "'=cy,14.0", "ann,7.0"]


@pytest.mark.slow
def test_a_long_answer_shows_its_largest_rows_or_its_first(page):
    page.fill("#einsum", "i->i")
    give(page, 0, ("v.npy", file_of(np.arange(100))[1]))
    run(page)
    expect(page.locator("#result tr").nth(1)).to_have_text("9999")
    page.get_by_label("Which rows").select_option("first")
    expect(page.locator("#result tr").nth(1)).to_have_text("00")


@pytest.mark.parametrize(
    "change",
    [
        lambda page: page.fill("#einsum", "bill[i] = sum[u] O[u,i] * P[i]"),
        lambda page: give(page, 1, ("prices.csv", "item,value\ntea,1\n")),
        lambda page: page.get_by_label("tensor of operand 1").fill("clique"),
        lambda page: page.evaluate("dispatchEvent(new PageTransitionEvent('pagehide', { persisted: true }))"),
    ],
)
@pytest.mark.sampled
def test_an_answer_goes_when_its_inputs_change(page, change):
    show_bill(page)
    change(page)
    expect(page.locator("#result, #verdict")).to_have_count(0)


@pytest.mark.slow
def test_files_are_stored_again_after_the_page_was_left(page):
    show_bill(page)
    page.evaluate("dispatchEvent(new PageTransitionEvent('pagehide', { persisted: true }))")
    run(page)
    expect(page.locator("#result")).to_contain_text("ann7")


@pytest.mark.slow
def test_a_file_stays_with_its_operands_name(page):
    show_bill(page)
    page.fill("#einsum", "total[] = sum[u,i] P[i] * O[u,i]")
    run(page)
    expect(page.locator("#result")).to_have_text("Result: 24.5")


@pytest.mark.slow
def test_one_drop_serves_a_graphs_einsum_and_edges_that_run_one_way_get_a_hint(page):
    page.fill("#einsum", "ij,jk,ki->")
    give(page, 0, RING)
    expect(page.locator(".note").first).to_contain_text("run one way")
    run(page)
    expect(page.locator("#result")).to_have_text("Result: 0")
    page.get_by_label("Read files as simple graphs").check()
    run(page)
    expect(page.locator("#result")).to_have_text("Result: 6")
    expect(page.locator(".note").first).not_to_contain_text("run one way")


@pytest.mark.slow
def test_only_edge_lists_become_simple_graphs_and_an_edited_shape_is_read_again(page):
    page.fill("#einsum", "ij,ij->")
    page.get_by_label("Read files as simple graphs").check()
    give(page, 0, RING)
    give(page, 1, ("w.npy", file_of(np.full((5, 5), 0.5))[1]))
    expect(page.get_by_label("shape of operand 0")).to_have_value("4 x 4")
    page.get_by_label("shape of operand 0").fill("5,5")
    run(page)
    expect(page.locator("#result")).to_have_text("Result: 4")


@pytest.mark.parametrize(
    ("typed", "sizes"), [("900,900", "900 × 900"), ("1,200 x 3", "1,200 × 3"), ("(20, 100)", "20 × 100")]
)
@pytest.mark.slow
def test_a_shape_is_read_as_it_was_meant_and_random_data_leaves_the_figures(page, typed, sizes):
    page.fill("#einsum", "ij->ij")
    page.get_by_label("shape of operand 0").fill(typed)
    page.get_by_label("nonzeros of operand 0").fill("1,900")
    page.click("#random")
    expect(page.locator("#result h2")).to_contain_text(f"{sizes}, float64, 1,900 values")
    expect(page.get_by_label("shape of operand 0")).to_have_value(typed)
    expect(page.locator("#verdict")).to_contain_text("the same plan")
    expect(page.locator("#cost dl")).to_contain_text(re.compile("first call.*repeated call"))


def test_figures_that_contradict_each_other_get_a_message_and_stay(page):
    page.get_by_label("shape of operand 0").fill("3 x 3")
    page.click("#random")
    expect(page.locator("#error")).to_contain_text("x0: the number of nonzeros is 100000")
    expect(page.get_by_label("nonzeros of operand 0")).to_have_value("100000")


def test_a_file_that_needs_an_option_says_so_beside_it_and_no_older_tensor_stands_in(page):
    page.fill("#einsum", "ij->")
    give(page, 0, RING)
    expect(page.get_by_label("nonzeros of operand 0")).to_have_value("4")
    give(page, 0, ("square.csv", "1,2\n3,4\n"))
    expect(page.locator(".operand .failure")).to_contain_text("“Format” under File options")
    run(page)
    expect(page.locator("#error")).to_contain_text("cannot tell")
    expect(page.locator("#result")).to_have_count(0)
    page.locator("[name=format]").select_option("grid")
    run(page)
    expect(page.locator("#result")).to_have_text("Result: 10")


@pytest.mark.slow
def test_long_work_shows_progress_and_stops(page, server):
    page.fill("#einsum", ENDLESS["einsum"])
    for number in range(15):
        page.get_by_label(f"tensor of operand {number}", exact=True).fill("clique")
    run(page)
    expect(page.locator("#progress")).to_have_attribute("value", re.compile("."))
    page.click("#stop")
    expect(page.locator("#status")).to_have_text("Stopped.")
    eventually(lambda: server.metric('einplan_pending_tasks{pool="runners"}') == 0)


@pytest.mark.slow
def test_a_wrong_token_is_refused_beside_its_field(browser, tmp_path):
    with Server(tmp_path, EINPLAN_TOKEN="sésame") as guarded, browser.new_page() as page:
        page.goto(guarded.url)
        expect(page.locator("#token-error")).to_contain_text("needs its token")
        page.fill("#token", "wrong")
        run(page)
        expect(page.locator("#token-error")).to_contain_text("refused this token")
        page.fill("#token", "sésame")
        show_bill(page)
        with page.expect_download() as download:
            page.get_by_text("Download CSV").click()
        assert "ann,7.0" in download.value.path().read_text()
