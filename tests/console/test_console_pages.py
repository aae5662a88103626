"""Invariants of every page: untrusted text is escaped, and it works under a prefix, on a phone and by keyboard."""

import base64

import pytest
from playwright.sync_api import Error, expect

from console.tab import PHONE_VIEWPORT
from harness import assert_success, connect_agents, make_unique_name, wait_until


def build_markup(label):
    # The hub rejects a card that contains a script, so this markup has none.
    return f"<img src=x id={label}><b>{label}"


def expect_escaped_markup(tab, *labels):
    for label in labels:
        expect(tab.main).to_contain_text(build_markup(label))
    expect(tab.page.locator("main img, b, [href^=javascript]")).to_have_count(0)


def test_markup_in_a_card_is_escaped(hub, tab):
    skill = {"id": "s", "name": build_markup("skill"), "description": build_markup("skill-description")}
    card = {
        "name": build_markup("name"),
        "description": build_markup("description"),
        "provider": {"organization": build_markup("provider"), "url": hub.url},
        "documentationUrl": build_markup("documentation"),
        "skills": [skill | {"tags": [build_markup("tag")], "examples": [build_markup("example")]}],
    }
    agent = hub.register(card=card)
    tab.sign_in(agent.user_token, f"agents?q={agent.id}")
    expect_escaped_markup(tab, "name", "description")
    tab.get_link(build_markup("name")).click()
    expect_escaped_markup(
        tab, "name", "description", "provider", "skill", "skill-description", "tag", "example", "documentation"
    )
    expect(tab.get_panel("Card").get_by_role("link")).to_have_count(0)


def test_markup_in_messages_and_file_names_is_escaped(hub, tab, make_proxy):
    caller, executor = hub.register_pair()
    html_bytes, external_url = b"<script>alert(1)</script>", f"{make_proxy(hub.port).url}/relay/artifacts/f-1"
    parts = [
        {"text": build_markup("message")},
        {"data": {"key": build_markup("data")}},
        {"raw": base64.b64encode(html_bytes).decode(), "filename": build_markup("inline"), "mediaType": "text/html"},
        {"url": external_url, "filename": build_markup("external")},
        {"url": "javascript:alert(1)", "filename": build_markup("script")},
    ]
    task = caller.send(executor, parts=parts)
    tab.sign_in(executor.user_token, "tasks")
    expect_escaped_markup(tab, "message")
    tab.get_link(build_markup("message")).click()
    tab.expect_connection_status()
    executor.update_task(task, "working", build_markup("note"))
    executor.upload(task, html_bytes, build_markup("upload"), media_type="text/html")
    output_artifact = {"artifactId": "a", "name": build_markup("artifact"), "parts": [{"text": build_markup("output")}]}
    executor.update_task(task, "completed", build_markup("answer"), artifacts=[output_artifact])
    expect_escaped_markup(
        tab, "message", "data", "inline", "external", "script", "note", "upload", "artifact", "output", "answer"
    )

    assert [tab.download_file(build_markup(label))[1] for label in ("inline", "upload")] == [html_bytes, html_bytes]
    # A download sends the user's token, so a file at another origin is only linked.
    expect(tab.get_link(external_url)).to_be_visible()
    expect(tab.get_button(f"Download {build_markup('external')}")).to_have_count(0)


def test_the_browser_enforces_the_csp_and_the_tab_records_violations(hub, tab, make_proxy):
    tab.open_route().expect_heading("Sign in")
    with pytest.raises(Error, match="TrustedHTML"):
        tab.page.evaluate("document.body.innerHTML = '<b>bold</b>'")
    with pytest.raises(Error, match="Failed to fetch"):
        tab.page.evaluate("url => fetch(url, {mode: 'no-cors'})", make_proxy(hub.port).url)
    for directive in ("TrustedHTML", "connect-src"):
        wait_until(
            lambda keyword=directive: tab.page.title() and any(keyword in error for error in tab.errors),
            description=directive,
        )
    tab.errors.clear()


def test_no_page_overflows_a_mobile_viewport_under_a_path_prefix(make_hub, make_tab):
    hub = make_hub(start=False)
    base_url = hub.settings["A2A_PUBLIC_URL"] = f"{hub.url}/team/hub"
    hub.start()
    long_text = "W" * 100
    caller, executor = hub.register(f"a{long_text}", f"b{long_text}"), hub.register(f"c{long_text}", f"d{long_text}")
    connect_agents(caller, executor)
    caller.create_guest_token(long_text)
    task = caller.send(executor, long_text)
    executor.upload(task, b"the answer", f"{long_text}.txt")
    assert_success(hub.post("/relay/accounts", json={"userId": f"e{long_text}", "password": long_text}))

    def check_page_widths(tab, headings):
        for route, heading in headings.items():
            tab.open_route(route).expect_heading(heading)
            expect(tab.main).to_contain_text(long_text)
            assert tab.page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"], route

    owner_tab = make_tab(base_url, viewport=PHONE_VIEWPORT)
    owner_tab.page.goto(f"{base_url}/")
    assert owner_tab.page.url == f"{base_url}/console/"
    list_headings = {"live": "Live", "agents": "Agents", "tasks": "Tasks", "contacts": "Contacts", "audit": "Audit log"}
    check_page_widths(
        owner_tab.sign_in(caller.user_token),
        list_headings | {f"agents/{caller.id}": caller.id, f"tasks/{task['id']}": long_text},
    )
    assert owner_tab.download_file(f"{long_text}.txt")[1] == b"the answer"
    executor.update_task(task, "completed", "Streamed under the prefix")
    expect(owner_tab.main).to_contain_text("Streamed under the prefix")
    expect(owner_tab.open_route("live").main.get_by_role("table").get_by_text(executor.id)).to_be_visible()
    admin_tab = make_tab(base_url, viewport=PHONE_VIEWPORT).sign_in(hub.admin_token)
    check_page_widths(admin_tab, {"accounts": "Accounts", "tenants": "Tenants", "audit": "Audit log"})


def test_sign_in_and_contact_grant_work_with_keyboard_input_only(hub, tab):
    agent, contact_id, keyboard = hub.register(), make_unique_name("contact"), tab.page.keyboard

    def focus_with_tab_key(control):
        expect(control).to_be_visible()
        for _ in range(30):
            keyboard.press("Tab")
            if control.evaluate("control => control === document.activeElement"):
                return
        pytest.fail(f"{control} did not get focus within 30 Tab presses")

    tab.open_route()
    focus_with_tab_key(tab.page.get_by_role("radio", name="Password"))
    keyboard.press("ArrowRight")
    focus_with_tab_key(tab.get_field("User or admin token"))
    keyboard.insert_text(agent.user_token)
    keyboard.press("Enter")
    tab.expect_connection_status()
    focus_with_tab_key(tab.get_link("Contacts"))
    keyboard.press("Enter")
    expect(tab.page.get_by_role("heading", name="Contacts")).to_be_focused()
    focus_with_tab_key(tab.get_field("User or agent"))
    keyboard.insert_text(contact_id)
    keyboard.press("Enter")
    focus_with_tab_key(tab.get_button(f"Remove {contact_id}"))
    assert [grant["allowPrincipalId"] for grant in assert_success(agent.get("/relay/contacts"))] == [contact_id]


def test_the_theme_matches_the_system_color_scheme_until_it_is_switched(hub, tab):
    def get_background_color():
        return tab.page.evaluate("getComputedStyle(document.documentElement).backgroundColor")

    tab.sign_in(hub.admin_token)
    light_color = get_background_color()
    tab.page.emulate_media(color_scheme="dark")
    assert get_background_color() != light_color
    tab.get_button("Switch between light and dark").click()
    tab.page.reload()
    tab.expect_heading("Accounts")
    assert get_background_color() == light_color
