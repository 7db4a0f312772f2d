"""Headless Chromium, with WebGPU on its own software driver, at a folder served on localhost."""

import functools
import http.server
import os
import shutil
import threading
from contextlib import contextmanager

FLAGS = [
    "--enable-unsafe-webgpu",
    "--use-webgpu-adapter=swiftshader",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


class _QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


@contextmanager
def page_at(folder):
    """A page that shows the folder's index."""
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    assert chromium, "the browser tests need chromium on PATH"
    # Chromium brings its own Vulkan loader and driver.
    hidden = ("VK_", "LD_LIBRARY_PATH")
    environment = {name: text for name, text in os.environ.items() if not name.startswith(hidden)}
    handler = functools.partial(_QuietHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("localhost", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(
                    executable_path=chromium, args=FLAGS, env=environment
                )
                page = browser.new_page()
                page.goto(f"http://localhost:{server.server_port}/")
                yield page
                browser.close()
        finally:
            server.shutdown()


_COMPILE = """async (shaders) => {
    const adapter = await navigator.gpu.requestAdapter();
    const device = await adapter.requestDevice({ requiredFeatures: ["subgroups"] });
    device.pushErrorScope("validation");
    return Promise.all(shaders.map(async (code) => {
        const { messages } = await device.createShaderModule({ code }).getCompilationInfo();
        return messages.map(({ lineNum, message }) => `line ${lineNum}: ${message}`);
    }));
}"""


def complaints_about(shaders, page):
    """The errors and warnings of Chromium's compiler, for each shader."""
    return page.evaluate(_COMPILE, shaders)
