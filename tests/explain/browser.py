"""Headless Chromium, for the tests of the saved page and of the server's page."""

import shutil
from contextlib import contextmanager

import pytest

MARKUP = '</script><img src=x onerror="document.title=1"><b>hi</b> <!--'


@contextmanager
def launch_chromium():
    browser_path, driver_path = shutil.which("chromium"), shutil.which("chromedriver")
    if not browser_path or not driver_path:
        pytest.skip("needs chromium and chromedriver on PATH")
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = browser_path
    # Containers do not support the sandbox. Name resolution is disabled except for localhost.
    for argument in (
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ):
        options.add_argument(argument)
    with webdriver.Chrome(options, webdriver.ChromeService(driver_path)) as browser:
        yield browser


def get_element_texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(node => node.textContent)"
    return browser.execute_script(script, selector)


def set_viewport_size(browser, width, height=800):
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


def get_page_width(browser):
    return browser.execute_script("return document.documentElement.scrollWidth")
