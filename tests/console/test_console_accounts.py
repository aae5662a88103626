"""Account requests that would replace a tenant, in the pages of the requester, the tenant and the admin."""

import pytest
from playwright.sync_api import expect

from console.tab import Tab
from harness import Hub, assert_success, make_unique_name

PASSWORD = "correct horse battery"


@pytest.fixture(scope="module")
def hub(make_module_hub):
    """On the shared hub, other tests' accounts would fill the first page of the admin's list."""
    return make_module_hub()


def request_account(hub: Hub, user: str, token: str | None = None) -> None:
    assert_success(hub.post("/relay/accounts", token, {"userId": user, "password": PASSWORD}))


def get_account(hub: Hub, user: str) -> dict | None:
    accounts = assert_success(hub.get("/relay/admin/accounts", hub.admin_token))
    return next((account for account in accounts if account["user_id"] == user), None)


def show_stale_accounts(tab: Tab, hub: Hub, accounts: list[dict]) -> None:
    """Signs in as the admin, with a list that no refresh updates."""
    tab.page.route("**/relay/admin/accounts?*", lambda route: route.fulfill(json=accounts))
    tab.sign_in(hub.admin_token)


def test_the_requester_and_the_tenant_are_warned_of_a_replacement(hub, tab):
    agent = hub.register()
    tab.open_route("sign-up")
    with tab.page.expect_response("**/relay/accounts") as response_info:
        tab.submit_form("Request an account", {"User name": agent.owner, "Password": PASSWORD})
    [requester_warning] = response_info.value.json()["warnings"]
    expect(tab.main.get_by_role("alert")).to_contain_text(requester_warning, ignore_case=True)

    [tenant_warning] = assert_success(agent.get("/relay/whoami"))["warnings"]
    tab.sign_in(agent.user_token)
    for section, heading in {"live": "Live", "tasks": "Tasks", "audit": "Audit log"}.items():
        tab.open_route(section).expect_heading(heading)
        expect(tab.get_panel("Tenant status")).to_contain_text(tenant_warning, ignore_case=True)

    assert_success(hub.post(f"/relay/admin/accounts/{agent.owner}/reject", hub.admin_token))
    tab.open_route("contacts").expect_heading("Contacts")
    expect(tab.get_panel("Tenant status")).to_be_hidden()


def test_an_account_request_sends_only_the_user_token_of_its_name(hub, tab):
    agent, sent_credentials = hub.register(), []

    def record_credential(route):
        sent_credentials.append(route.request.headers.get("authorization"))
        route.continue_()

    tab.page.route("**/relay/accounts", record_credential)
    for token, expected_error in [
        ("wrong", "That user token is not valid"),
        (agent.token, f"That is not the user token of {agent.owner}"),
        (hub.register().user_token, f"That is not the user token of {agent.owner}"),
        (hub.admin_token, f"That is not the user token of {agent.owner}"),
    ]:
        tab.open_route("sign-up").page.reload()
        tab.page.get_by_text("I already have agents").click()
        tab.submit_form("Request an account", {"User name": agent.owner, "Password": PASSWORD, "User token": token})
        expect(tab.main.get_by_role("alert")).to_contain_text(expected_error)

    tab.submit_form("Request an account", {"User token": agent.user_token})
    expect(tab.main).to_contain_text(f"You can sign in as {agent.owner}")
    expect(tab.main.get_by_role("alert")).to_have_count(0)
    assert sent_credentials == [f"Bearer {agent.user_token}"]
    assert get_account(hub, agent.owner)["replacesTenant"] is False


@pytest.mark.parametrize("is_row_stale", [False, True])
def test_replacing_a_tenant_needs_a_confirmation(hub, tab, is_row_stale):
    agent = hub.register()
    request_account(hub, agent.owner)
    if is_row_stale:
        show_stale_accounts(tab, hub, [get_account(hub, agent.owner) | {"replacesTenant": False}])
    else:
        tab.sign_in(hub.admin_token)
    approve_button = tab.get_button(f"Approve {agent.owner}")

    approve_button.click()
    expect(tab.page.get_by_role("dialog")).to_contain_text("its agents, user token and guest tokens stop working")
    tab.confirm_dialog("Go back")
    expect(approve_button).to_be_enabled()
    assert (get_account(hub, agent.owner)["status"], agent.get("/relay/whoami").status_code) == ("pending", 200)

    approve_button.click()
    tab.confirm_dialog("Replace tenant")
    tab.expect_toast(f"Approved {agent.owner}.")
    assert (get_account(hub, agent.owner)["status"], agent.get("/relay/whoami").status_code) == ("active", 403)


def test_a_stale_row_does_not_approve_a_later_request_for_its_name(hub, tab):
    user = make_unique_name("user")
    request_account(hub, user)
    show_stale_accounts(tab, hub, [get_account(hub, user)])
    assert_success(hub.post(f"/relay/admin/accounts/{user}/reject", hub.admin_token))
    request_account(hub, user)

    with tab.page.expect_response("**/approve") as response_info:
        tab.get_button(f"Approve {user}").click()

    assert response_info.value.json()["code"] == "CONFLICT"
    expect(tab.page.locator("#toasts")).to_contain_text(response_info.value.json()["error"], ignore_case=True)
    assert get_account(hub, user)["status"] == "pending"


def test_the_admin_is_notified_that_an_approved_tenant_remains_suspended(hub, tab):
    agent = hub.register()
    request_account(hub, agent.owner)
    assert_success(hub.post(f"/relay/admin/tenants/{agent.owner}/suspend", hub.admin_token))

    tab.sign_in(hub.admin_token).get_button(f"Approve {agent.owner}").click()
    tab.confirm_dialog("Replace tenant")

    tab.expect_toast(f"Approved {agent.owner}. The tenant stays suspended")
