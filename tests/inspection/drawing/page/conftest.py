"""Headless Chromium, and a reader who uses the page with a real mouse and keyboard."""

import itertools
import shutil

import pytest

from hlokit.inspection import view


class Reader:
    def __init__(self, tab):
        self.tab, self.press, self.click = tab, tab.keyboard.press, tab.click

    def box(self, name):
        return self.tab.locator(f'#scene [data-name="{name}"]')

    def select(self, name):
        self.box(name).click(position={"x": 40, "y": 10})

    def choose(self, text, within="body"):
        self.tab.locator(within).locator("button", has_text=text).first.click()

    def search(self, query):
        self.press("/")
        self.tab.keyboard.insert_text(query)

    def text(self, selector):
        return self.tab.inner_text(selector)

    def texts(self, selector):
        return self.tab.locator(selector).evaluate_all("all => all.map(e => e.textContent)")

    def names(self, selector=".node"):
        script = "all => all.map(each => each.dataset.name)"
        return self.tab.locator(f"#scene {selector}").evaluate_all(script)

    def frame(self, selector):
        """Its left, top, right and bottom on the screen."""
        box = self.tab.locator(selector).bounding_box()
        return box["x"], box["y"], box["x"] + box["width"], box["y"] + box["height"]

    def is_inside(self, selector, outer="#canvas"):
        inner, outer = self.frame(selector), self.frame(outer)
        return all(outer[at] <= inner[at] and inner[at + 2] <= outer[at + 2] for at in (0, 1))

    def style(self, selector, name):
        return self.tab.locator(selector).evaluate(f"each => getComputedStyle(each).{name}")

    def drag(self, x, y, by):
        self.tab.mouse.move(x, y)
        self.tab.mouse.down()
        self.tab.mouse.move(x + by, y)
        self.tab.mouse.up()

    @property
    def selected(self):
        """The name of the selected box, which must be in view."""
        (name,) = self.names(".selected[data-name]")
        assert self.is_inside("#scene .selected > .face")
        return name

    @property
    def edges(self):
        """The names at the two ends of each one that is drawn."""
        script = "all => all.map(each => [each.dataset.from, each.dataset.to])"
        return set(map(tuple, self.tab.locator("#edges .edge").evaluate_all(script)))

    @property
    def path(self):
        return self.texts("#path button")

    @property
    def address(self):
        return self.tab.evaluate("location.hash")


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if program is None:
        pytest.skip("there is no chromium on PATH")
    with api.sync_playwright() as playwright:
        started = playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        yield started.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"])
        started.close()


@pytest.fixture
def read(browser, tmp_path):
    """Opens a module's page, or the text of a page. An error in a script fails the test."""
    tab, errors, numbers = browser.new_page(), [], itertools.count()
    tab.on("pageerror", lambda error: errors.append(error.stack))
    tab.on("console", lambda message: errors.append(message.text))

    def open_page(module, address="", width=1280, **options):
        file = tmp_path / f"{next(numbers)}.html"
        file.write_text(module if isinstance(module, str) else view(module, **options), "utf-8")
        tab.set_viewport_size({"width": width, "height": 800})
        tab.goto(file.as_uri() + address)
        return Reader(tab)

    yield open_page
    tab.close()
    assert not errors
