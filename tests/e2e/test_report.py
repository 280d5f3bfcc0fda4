"""The HTML report, in a browser."""

from playwright.sync_api import expect

from market_te.export import ExportSelection, export_store
from tests.support.exports import SPECIAL_TICKER, create_special_ticker_store
from tests.support.market_data import OPEN_NS, SECOND
from tests.support.polling import HANG_TIMEOUT_SECONDS

expect.set_options(timeout=1000 * HANG_TIMEOUT_SECONDS)


def test_report_renders_without_network_requests(events_file, tmp_path, page):
    store = create_special_ticker_store(events_file, tmp_path)
    export_store(store, tmp_path / "day.html", ExportSelection(as_of=OPEN_NS + 500 * SECOND))
    page.goto((tmp_path / "day.html").as_uri())
    expect(page.locator("h1")).to_have_text("Who moved whom on 2024-01-02 (simulated data)")
    expect(page.locator("h2").first).to_have_text("What happened")
    expect(page.locator(".js-plotly-plot")).to_have_count(3)
    expect(page.locator(".xtick text", has_text=SPECIAL_TICKER)).to_have_count(1)
    expect(page.locator("pre").nth(2)).to_contain_text("3 of 3 windows")
    expect(page.locator("h3").first).to_contain_text("14:30:00 UTC to 2024-01-02 14:38:00")
    expect(page.get_by_text("is the top net sender, with a net flow of")).to_be_visible()
    assert page.locator("pre b, [data-title*=Cloud]").count() == 0
    assert page.errors == []
    assert all(url.startswith(("file:", "data:", "blob:")) for url in page.addresses)
