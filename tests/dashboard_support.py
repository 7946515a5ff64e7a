"""A real `dex-isaac ui`, and a Chromium tab on it. With DEX_TEST_SCREENSHOTS=FOLDER, the tabs' pictures are kept."""

import io
import json
import os
import socket
import subprocess
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import numpy as np
from PIL import Image
from support import BIN, eventually, require

HOSTILE = """<img src=x onerror="document.title='run'">'&amp;"""
PHONE = {"width": 380, "height": 760}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Dashboard:
    """The server of the home in `env`."""

    def __init__(self, env, program=BIN / "dex-isaac"):
        require(find_spec("bokeh") and find_spec("viser"), "the 'ui' extra")
        self.env, self.program = env, program
        self.start("--port", str(free_port()))

    def start(self, *flags):
        command = [self.program, "ui", *flags]
        self.process = subprocess.Popen(command, env=self.env, stdout=subprocess.PIPE, text=True)
        self.url = json.loads(self.process.stdout.readline())["url"]
        self.address, _, self.token = self.url.partition("/#token=")
        self.port = urlsplit(self.address).port

    def stop(self):
        self.process.terminate()
        self.process.communicate(timeout=20)
        return self.process.returncode

    def get(self, path, **options):
        return httpx.get(self.address + path, trust_env=False, timeout=60, **options)

    def call(self, tool, /, headers=None, load_id=None, **args):
        headers = {"Authorization": f"Bearer {self.token}"} if headers is None else headers
        body = {"tool": tool, "args": args, "load_id": load_id}
        return httpx.post(f"{self.address}/call", json=body, headers=headers, trust_env=False, timeout=60)


class Tab:
    """A Playwright page, which notes each script error and each request that leaves the dashboard's port."""

    def __init__(self, page, dashboard, address=None):
        self.page, self.dashboard, self.address = page, dashboard, address or dashboard.address
        self.faults = []
        page.set_viewport_size({"width": 1200, "height": 800})
        page.set_default_timeout(60_000)
        page.on("dialog", lambda dialog: dialog.accept())
        page.on("request", lambda request: self._note_if_foreign(request.url))
        page.on("websocket", lambda connection: self._note_if_foreign(connection.url))
        # viser's sorter of Gaussian splats needs `eval`, which the view's policy forbids. Nothing here uses it.
        page.on("pageerror", lambda error: error.name != "EvalError" and self.faults.append(error.message))

    def __getattr__(self, name):
        return getattr(self.page, name)

    def _note_if_foreign(self, url):
        if url.startswith(("http", "ws")) and urlsplit(url).netloc != urlsplit(self.address).netloc:
            self.faults.append(f"It loaded {url}")

    def open(self, path, with_token=True):
        self.page.goto(self.address + path + (f"#token={self.dashboard.token}" if with_token else ""))

    def text(self, selector):
        return " ".join(" ".join(self.page.locator(selector).all_inner_texts()).split())

    def shows(self, selector, words, seconds=60):
        try:
            eventually(lambda: words in self.text(selector), seconds)
        except AssertionError:
            raise AssertionError(f"{selector} never showed {words!r}: {self.text('body')}") from None
        self.page.wait_for_load_state()  # After a link, the text is there before the scripts are.

    def press(self, name):
        """Use a button from the keyboard."""
        button = self.page.get_by_role("button", name=name, exact=True)
        eventually(lambda: not button.evaluate("button => button.form?.ariaBusy"))
        button.press("Enter")

    def drawn(self, title):
        """What Bokeh has been given for a chart: the columns of each of its lines, and of its marks."""
        self.page.locator(f'[data-chart][aria-label^="{title}"]').scroll_into_view_if_needed()
        script = """title => {
            const chart = document.querySelector(`[data-chart][aria-label^="${title}"]`);
            const views = [...(window.Bokeh?.index ?? [])];
            const view = views.find((each) => each.model.renderers && each.el.parentElement === chart);
            if (!view?.has_finished()) return null;
            const of = (type) => view.model.renderers.filter((each) => each.glyph.type === type);
            return {lines: of("Line").map((each) => each.data_source.data), marks: of("VSpan")[0]?.data_source.data};
        }"""
        return eventually(lambda: self.page.evaluate(script, title), 60)

    def view(self):
        """The pixels of the 3D view."""
        return np.array(Image.open(io.BytesIO(self.page.locator("#view").screenshot())).convert("RGB")).astype(int)

    def keep_picture(self, name):
        if folder := os.environ.get("DEX_TEST_SCREENSHOTS"):
            self.page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)

    def check_on_a_phone_in_the_dark(self, name):
        self.page.set_viewport_size(PHONE)
        self.page.emulate_media(color_scheme="dark")
        eventually(lambda: not beyond_the_screen(self.page))
        corner = np.array(Image.open(io.BytesIO(self.page.screenshot())).convert("L"))[-4:, :4]
        assert corner.max() < 60
        if os.environ.get("DEX_TEST_SCREENSHOTS"):
            self.page.wait_for_timeout(4000)  # The view and the charts are drawn anew.
        self.keep_picture(f"{name}-phone")
        self.page.set_viewport_size({"width": 1200, "height": 800})
        self.page.emulate_media(color_scheme="light")


def beyond_the_screen(page):
    """The text of whatever a reader would have to scroll sideways for, in the page or in a box of it."""
    return page.evaluate("""() => [...document.querySelectorAll("td, p, li, dd, span, input, button, select, svg")]
        .filter((each) => each.checkVisibility() && each.getBoundingClientRect().right > innerWidth + 1)
        .map((each) => each.textContent || each.outerHTML)""")


def pixels_like(picture, color, tolerance=45):
    """The rows and columns of the pixels whose hue and saturation are this colour's, in any light."""
    scaled = 255 * picture / np.maximum(picture.max(axis=2, keepdims=True), 1)
    is_like = np.abs(scaled - 255 * np.array(color) / max(color)).max(axis=2) < tolerance
    return np.argwhere(is_like & (picture.max(axis=2) > 80))
