"""Headless Chromium, used as a person would: by the words on the page. Every step waits."""

import os
import shutil

from selenium import webdriver
from selenium.common import exceptions
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from harness import eventually, output

FLAGS = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-quic", "--no-first-run",
         "--disable-background-networking", "--disable-component-update", "--disable-sync",
         "--disable-dev-shm-usage"]
NOT_YET = (exceptions.NoSuchElementException, exceptions.StaleElementReferenceException,
           exceptions.ElementNotInteractableException, exceptions.ElementClickInterceptedException)

# What is shown and has this name, within the dialog if one is open, and the row that has `near`.
FIND = """
const [selector, name, near] = arguments;
const nameOf = (element) => element.ariaLabel ?? element.labels?.[0]?.firstChild.textContent ??
                            element.innerText;
const place = (element) => element.closest("tr, li, section")?.innerText ?? "";
return [...(document.querySelector("dialog[open]") ?? document).querySelectorAll(selector)].find(
  (element) => element.checkVisibility() && element.ariaDisabled !== "true" &&
               nameOf(element).trim().replace(/\\s+[\\d,+]+$/, "") === name &&
               place(element).includes(near));
"""


class Browser:
    def __init__(self, folder):
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        for flag in (*FLAGS, f"--user-data-dir={folder / 'profile'}"):
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        service = Service(shutil.which("chromedriver"), env={**os.environ, "HOME": str(folder)})
        self.driver = webdriver.Chrome(service=service, options=options)

    def close(self):
        self.driver.quit()

    def begin(self, downloads):
        """Leaves one new tab, with nothing stored."""
        old = self.driver.window_handles
        self.driver.switch_to.new_window("tab")
        fresh = self.driver.current_window_handle
        for handle in old:
            self.driver.switch_to.window(handle)
            self.driver.close()
        self.driver.switch_to.window(fresh)
        self.downloads = downloads
        self.command("Storage.clearDataForOrigin", origin="http://127.0.0.1:7080",
                     storageTypes="all")
        self.command("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(downloads))
        self.resize(1280, 800)
        self.faults()

    def command(self, name, **parameters):
        return self.driver.execute_cdp_cmd(name, parameters)

    def resize(self, width, height, scale=1):
        self.command("Emulation.setDeviceMetricsOverride", width=width, height=height,
                     deviceScaleFactor=scale, mobile=False)

    def prefer(self, scheme):
        self.command("Emulation.setEmulatedMedia",
                     features=[{"name": "prefers-color-scheme", "value": scheme}])

    def faults(self):
        """The errors and breaches of the content security policy since the last call."""
        return [entry["message"] for entry in self.driver.get_log("browser")
                if entry["level"] == "SEVERE" and entry["source"] != "network"]

    def script(self, text, *arguments):
        return self.driver.execute_script(text, *arguments)

    def text(self, selector="body"):
        """With each run of white space as one space."""
        return " ".join(self.script(
            "return [...document.querySelectorAll(arguments[0])].map((e) => e.innerText).join(' ')",
            selector).split())

    def until(self, condition, what=""):
        def attempt():
            try:
                return condition()
            except NOT_YET:
                return None
        found = eventually(attempt)
        assert found, (what, self.text(), self.faults())
        return found

    def see(self, *texts, within="body"):
        self.until(lambda: all(text in self.text(within) for text in texts), texts)

    def miss(self, text, within="body"):
        self.until(lambda: text not in self.text(within), f"still there: {text}")

    def use(self, selector, name, near, action):
        def attempt():
            element = self.script(FIND, selector, name, near)
            return element and (action(element) or True)
        self.until(attempt, name)

    def click(self, name, near=""):
        self.use("a, button, summary", name, near, lambda element: element.click())

    def fill(self, name, text, near=""):
        self.use("input, textarea", name, near,
                 lambda element: (element.clear(), element.send_keys(text)))

    def choose(self, name, option):
        self.use("select", name, "", lambda element: element.find_element(
            By.XPATH, f"option[starts-with(., '{option}')]").click())

    def confirm(self, action, near=""):
        self.click(action, near)
        self.see("Cancel", within="dialog[open]")
        self.click(action)

    def type(self, *keys):
        self.driver.switch_to.active_element.send_keys(*keys)

    def press(self, key, *others):
        self.type(getattr(Keys, key), *others)

    def point_at(self, selector, click=False):
        actions = webdriver.ActionChains(self.driver, duration=0)
        actions.move_to_element(self.element(selector)).move_by_offset(9, 0)
        (actions.click() if click else actions).perform()

    def select_word(self, selector):
        self.until(lambda: webdriver.ActionChains(self.driver, duration=0).double_click(
            self.element(selector)).perform() or True, selector)

    def element(self, selector):
        return self.until(lambda: self.driver.find_element(By.CSS_SELECTOR, selector), selector)

    def visit(self, route):
        self.script("location.hash = arguments[0]", f"/{route}")

    def sign_in(self, caller, *flags):
        """By the link that `cubby console` prints, which is returned."""
        link = output(caller.cubby("console", *flags)).strip()
        self.driver.get(link)
        self.see("Sandboxes", within="h1")
        return link

    def downloaded(self, pattern):
        """The one file of that name, once it is whole."""
        file, = self.until(lambda: not any(self.downloads.glob("*.crdownload")) and [
            file for file in self.downloads.glob(pattern) if file.stat().st_size], pattern)
        return file
