"""The main path in the system's Firefox, which Playwright cannot drive."""

import shutil

import pytest

from hlokit.inspection import view
from support.inspected import blocks

marionette = pytest.importorskip("marionette_driver")


@pytest.fixture
def firefox(tmp_path):
    program = next(filter(None, map(shutil.which, ["firefox-esr", "firefox"])), None)
    if program is None:
        pytest.skip("there is no firefox on PATH")
    started = marionette.marionette.Marionette(
        bin=program,
        port=0,
        headless=True,
        workspace=str(tmp_path),
        gecko_log=str(tmp_path / "gecko.log"),
        prefs={"network.dns.disabled": True},
    )
    try:
        started.start_session()
        started.timeout.implicit = 20
        yield started
    finally:
        started.cleanup()


def test_layers_search_keys_history_and_memory(firefox, tmp_path):
    def find(selector):
        return firefox.find_element("css selector", selector)

    def press(*keys):
        for each in keys:
            firefox.actions.sequence("key", "keys").send_keys(each).perform()

    file, keys = tmp_path / "page.html", marionette.keys.Keys
    file.write_text(view(blocks(4), by="scope"), "utf-8")
    firefox.navigate(f"{file.as_uri()}#Block_2")
    knob = find('.selected[data-name="Block_2"] .toggle circle')
    firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"}).click(knob).perform()
    assert find('.edge[data-from="attention"][data-to="mlp"]').rect["width"] > 0
    press("/", "tanh.5.0", keys.ENTER)
    assert find("#scene .node.selected").get_attribute("data-name") == "tanh.5.0"
    press(keys.DOWN)
    assert find("#details h2").text == "dot_general_with_a_long_name.6"
    firefox.go_back()
    find('.selected[data-name="tanh.5.0"]')
    find("#show-memory").click()
    firefox.refresh()
    assert find("#details h2").text == "tanh.5.0"
    assert "alive at the peak" in find("#alive").text
