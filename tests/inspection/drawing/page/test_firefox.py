"""The main path, in the Firefox that the system has."""

import shutil

import pytest

from support.inspected import blocks


@pytest.fixture(scope="module")
def browser(playwright):
    program = next(filter(None, map(shutil.which, ["firefox-esr", "firefox"])), None)
    if program is None:
        pytest.skip("there is no firefox on PATH")
    started = playwright.firefox.launch(
        channel="moz-firefox",
        executable_path=program,
        firefox_user_prefs={"network.dns.disabled": True},
    )
    yield started.new_context()
    started.close()


def test_layers_search_keys_history_and_memory(read):
    page = read(blocks(4), "#Block_2", by="scope")
    page.box("Block_2").dblclick(position={"x": 40, "y": 10})
    assert ("attention", "mlp") in page.edges
    page.search("%tanh.5.0")
    page.press("Enter")
    assert page.selected == "tanh.5.0"
    page.press("ArrowDown")
    assert page.path[-2:] == ["mlp", "dot_general_with_a_long_name.6"]
    page.tab.evaluate("history.back()")
    page.tab.locator('.selected[data-name="tanh.5.0"]').wait_for()
    page.click("#show-memory")
    page.tab.reload()
    assert page.selected == "tanh.5.0"
    assert "alive at the peak" in page.text("#alive")
