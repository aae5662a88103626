"""One browser tab on a hub's console. Tests locate elements by ARIA role and label."""

from pathlib import Path

from playwright.sync_api import BrowserContext, ConsoleMessage, Locator, expect

DESKTOP_VIEWPORT = {"width": 1280, "height": 800}
PHONE_VIEWPORT = {"width": 360, "height": 740}


class Tab:
    """`errors` collects script errors, Content-Security-Policy violations, and requests outside `base_url`."""

    def __init__(self, browser_context: BrowserContext, base_url: str, viewport: dict = DESKTOP_VIEWPORT) -> None:
        self.base_url = base_url
        self.errors: list[str] = []
        self.page = browser_context.new_page()
        self.page.set_viewport_size(viewport)
        self.page.on("request", lambda request: self._check_request_url(request.url))
        self.page.on("pageerror", lambda error: self.errors.append(f"uncaught: {error}"))
        self.page.on("console", self._check_message)
        self.main = self.page.get_by_role("main")

    def _check_request_url(self, url: str) -> None:
        if not url.startswith(f"{self.base_url}/"):
            self.errors.append(f"request to {url}")

    def _check_message(self, message: ConsoleMessage) -> None:
        # The browser also logs API error responses and lost connections as errors, which the console handles.
        is_missing_file = "status of 404" in message.text and "/console/" in message.location["url"]
        if message.type == "error" and (is_missing_file or not message.text.startswith("Failed to load resource")):
            self.errors.append(message.text)

    def open_route(self, route: str = "") -> "Tab":
        # Rendering is throttled in a background tab, and each click waits for a frame.
        self.page.bring_to_front()
        self.page.goto(f"{self.base_url}/console/#/{route}")
        return self

    def sign_in(self, token: str, route: str = "") -> "Tab":
        self.open_route(route)
        self.select_radio("Token")
        self.submit_form("Sign in", {"User or admin token": token})
        expect(self.page.get_by_role("navigation")).to_be_visible()
        return self

    def log_in(self, user: str, password: str) -> None:
        self.submit_form("Sign in", {"User name": user, "Password": password})

    def get_button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    def get_link(self, name: str) -> Locator:
        return self.page.get_by_role("link", name=name, exact=True)

    def get_field(self, label: str) -> Locator:
        return self.page.get_by_label(label, exact=True).and_(self.page.locator(":not([type=radio])"))

    def get_panel(self, title: str) -> Locator:
        return self.page.get_by_role("region", name=title, exact=True)

    def get_row(self, text: str) -> Locator:
        return self.main.get_by_role("row").filter(has_text=text)

    def select_radio(self, option: str) -> None:
        self.page.get_by_role("radio", name=option, exact=True).check()

    def submit_form(self, button_name: str, fields: dict[str, str]) -> None:
        for label, value in fields.items():
            self.get_field(label).fill(value)
        self.get_button(button_name).click()

    def confirm_dialog(self, button_name: str) -> None:
        self.page.get_by_role("dialog").get_by_role("button", name=button_name, exact=True).click()

    def expect_heading(self, heading: str) -> None:
        expect(self.page.get_by_role("heading", level=1)).to_have_text(heading)

    def expect_toast(self, text: str) -> None:
        expect(self.page.locator("#toasts")).to_contain_text(text)

    def expect_connection_status(self, expected_status: str = "Live") -> None:
        expect(self.main.locator(".connection")).to_have_text(expected_status)

    def download_file(self, name: str) -> tuple[str, bytes]:
        """Returns the suggested file name and the content of the download."""
        with self.page.expect_download() as download_info:
            self.get_button(f"Download {name}").click()
        return download_info.value.suggested_filename, Path(download_info.value.path()).read_bytes()

    def copy_to_clipboard(self, label: str) -> str:
        self.get_button(f"Copy {label}").click()
        expect(self.get_button(f"Copy {label}")).to_contain_text("Copied")
        return self.page.evaluate("navigator.clipboard.readText()")
