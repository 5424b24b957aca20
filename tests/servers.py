"""Servers on loopback for tests and benchmarks: any command, and JupyterLab with a browser."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def serving(command, **options):
    """Runs `command`, with `{port}` filled in, and yields its address once it listens."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    process = subprocess.Popen([str(part).format(port=port) for part in command], **options)
    try:
        for _ in range(1200):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            assert process.poll() is None, "the server stopped"
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        process.wait()


def chromium():
    return (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )


@contextmanager
def lab_page(folder):
    """A page on `statebench-lite lab` in `folder`. It reaches nothing else, and collects errors."""
    from playwright.sync_api import sync_playwright

    options = "--no-browser --ip 127.0.0.1 --port {port} --IdentityProvider.token=test"
    options += " --LabApp.news_url=None --LabApp.expose_app_in_browser=True"
    options += " --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"
    options += " --LabApp.extension_manager=readonly"
    own = {
        name: str(folder / ".jupyter" / name)
        for name in ("JUPYTERLAB_WORKSPACES_DIR", "JUPYTERLAB_SETTINGS_DIR")
    }
    no_prompt = Path(
        own["JUPYTERLAB_SETTINGS_DIR"],
        "@jupyterlab/apputils-extension/notification.jupyterlab-settings",
    )
    no_prompt.parent.mkdir(parents=True)
    no_prompt.write_text('{"fetchNews": "false"}')
    command = [sys.executable, "-m", "statebench_lite", "lab", *options.split()]
    with (
        serving(command, cwd=folder, env=os.environ | own, stderr=subprocess.DEVNULL) as address,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(
            executable_path=chromium(), args=["--disable-gpu", "--disable-quic"]
        )
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        page.set_default_timeout(120_000)
        page.address, page.errors = address, []
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        yield page
        browser.close()


def run_notebook(page, path=""):
    """Opens a notebook, by default the one that `lab` starts on, and runs all its cells."""
    page.goto(
        f"{page.address}/{path and f'lab/workspaces/{path[:2]}/tree/notebooks/{path}'}?token=test"
    )
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
    )
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
    page.wait_for_selector(".statebench-chart[data-version] svg", state="attached")


def set_theme(page, name):
    page.evaluate(
        "theme => jupyterapp.commands.execute('apputils:change-theme', { theme })",
        f"JupyterLab {name}",
    )
    page.wait_for_selector(f"body[data-jp-theme-name='JupyterLab {name}']", state="attached")
    page.wait_for_selector("#jupyterlab-splash", state="detached")


def control(page, label):
    return page.locator(
        ".widget-inline-hbox", has=page.locator(f"> label:text-is('{label}')")
    ).first


def redrawn(page, action, chart=0):
    """Does `action`. Returns the milliseconds from its input event to a frame with a new chart."""
    page.evaluate(
        """index => {
        const element = document.querySelectorAll(".statebench-chart")[index];
        const before = element.innerHTML;
        let started = performance.now();
        const start = () => (started = performance.now());
        const finish = () => performance.now() - started;
        for (const kind of ["keydown", "change"])
            addEventListener(kind, start, { once: true, capture: true });
        window.redraw = new Promise((resolve, reject) => {
            setTimeout(() => reject(new Error("the chart did not change")), 30000);
            const done = () => requestAnimationFrame(() => resolve(finish()));
            new MutationObserver(() => element.innerHTML !== before && done())
                .observe(element, { attributeFilter: ["data-version"] });
        });
    }""",
        chart,
    )
    action()
    return page.evaluate("window.redraw")


def nudge(page, label, key="ArrowRight"):
    return lambda: control(page, label).locator(".noUi-handle").first.press(key)
