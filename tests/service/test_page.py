import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.service.running import eventually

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


def test_a_file_is_read_again_with_an_edited_shape(page):
    page.fill("#einsum", "ij,jk,ki->")
    page.get_by_label("Read files as simple graphs").check()
    for number, edges in enumerate([b"0 1\n1 2\n2 0\n0 0\n", b"0 1\n1 2\n2 0\n2 3\n", b"0 1\n1 2\n2 0\n2 3\n"]):
        file = {"name": "graph.txt", "mimeType": "text/plain", "buffer": edges}
        page.get_by_label(f"file of operand {number}").set_input_files(file)
        expect(page.get_by_label(f"tensor of operand {number}")).not_to_have_value("")
    expect(page.locator(".note").first).to_contain_text("dropped 1 self-loop")
    page.press("#einsum", "Enter")
    expect(page.locator("#error")).to_contain_text("size")
    page.get_by_label("shape of operand 0").fill("4 x 4")
    page.press("#einsum", "Enter")
    expect(page.locator("#result")).to_have_text("Result: 6")


def test_a_program_gets_a_row_for_each_operand(page):
    page.get_by_role("button", name="Low-rank loss").click()
    expect(page.locator("#cost .tree")).to_contain_text("loss[]")
    page.fill("#einsum", "# A[z]\nlet t[i] = sum[j] abs(A[i,j]) * x[j]\ny[i] = 1e3 * alpha * t[i] + x[i]")
    expect(page.locator(".operand code")).to_have_text(["A[i,j]", "x[j]", "alpha[]"])


def test_an_error_is_shown_as_text(page):
    page.fill("#einsum", "<b>ij</b>")
    page.get_by_role("button", name="Compare plans").click()
    expect(page.locator("#error")).to_contain_text("<")
    expect(page.locator("b")).to_have_count(0)
