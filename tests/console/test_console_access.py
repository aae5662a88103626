"""Accounts, contacts and revocation, each verified through the API's authorization results."""

import pytest
from playwright.sync_api import expect

from harness import assert_success, make_unique_name

PASSWORD = "correct horse battery"


@pytest.fixture(scope="module")
def hub(make_module_hub):
    """On the shared hub, other tests' accounts and tenants would fill the first page of the admin's lists."""
    return make_module_hub()


def test_an_account_signs_in_once_the_admin_has_approved_it(hub, tab, make_tab):
    user = make_unique_name("user")
    tab.open_route().get_link("Request an account").click()
    tab.expect_heading("Request an account")
    tab.submit_form("Request an account", {"User name": user, "Password": PASSWORD})
    expect(tab.main).to_contain_text(f"You can sign in as {user}")
    tab.get_link("Back to signing in").click()
    tab.expect_heading("Sign in")
    tab.log_in(user, PASSWORD)
    expect(tab.main).to_contain_text("Account pending. A new account can sign in once")

    admin_tab = make_tab(hub.url).sign_in(hub.admin_token)
    admin_tab.get_button(f"Approve {user}").click()
    admin_tab.expect_toast(f"Approved {user}")
    admin_tab.get_link("Audit log").click()
    expect(admin_tab.get_row(user).first).to_contain_text("Approved")

    tab.page.bring_to_front()
    tab.log_in(user, PASSWORD)
    tab.expect_heading("Live")
    expect(tab.page.get_by_role("banner")).to_contain_text(user)
    tab.get_button("Sign out").click()
    tab.page.reload()
    tab.expect_heading("Sign in")


def test_the_admin_rejects_a_request_and_suspends_a_tenant(hub, tab, make_tab):
    user, agent = make_unique_name("user"), hub.register()
    account = {"userId": user, "password": PASSWORD}
    assert_success(hub.post("/relay/accounts", json=account))
    owner_tab = make_tab(hub.url).sign_in(agent.user_token, "contacts")

    tab.sign_in(hub.admin_token).get_button(f"Reject {user}").click()
    tab.confirm_dialog("Reject")
    tab.expect_toast(f"Rejected {user}")
    tab.select_radio("Rejected")
    expect(tab.get_button(f"Approve {user}")).to_be_visible()
    assert hub.post("/relay/accounts/login", json=account).status_code == 403

    tab.get_link("Tenants").click()
    tab.get_button(f"Suspend {agent.owner}").click()
    tab.confirm_dialog("Suspend")
    tab.expect_toast(f"Suspended {agent.owner}")
    assert agent.get("/relay/whoami").status_code == 403
    owner_tab.open_route("tasks")
    expect(owner_tab.get_panel("Tenant status")).to_contain_text("has suspended this tenant")

    tab.page.bring_to_front()
    tab.submit_form("Resume", {"Tenant's name": agent.owner})
    tab.expect_toast(f"Resumed {agent.owner}")
    assert assert_success(agent.get("/relay/whoami"))["userId"] == agent.owner


def test_a_replaced_user_token_ends_the_session(hub, tab):
    agent = hub.register()
    tab.sign_in(agent.user_token, "contacts").expect_heading("Contacts")

    assert_success(hub.post("/relay/my/user-token", agent.user_token))

    expect(tab.open_route("tasks").main).to_contain_text("Your session has ended")


def test_a_suspended_owner_stays_signed_in_and_the_page_recovers(hub, tab):
    agent = hub.register()
    task, tenant_route = agent.send(agent.register_sibling(), "Sent before"), f"/relay/admin/tenants/{agent.owner}"
    tab.sign_in(agent.user_token, f"tasks/{task['id']}").expect_connection_status()
    banner = tab.get_panel("Tenant status")

    assert_success(hub.post(f"{tenant_route}/suspend", hub.admin_token))
    expect(banner).to_contain_text("has suspended this tenant")
    tab.expect_connection_status("Reconnecting")
    assert_success(hub.post(f"{tenant_route}/resume", hub.admin_token))
    tab.expect_connection_status()
    expect(banner).to_be_hidden()

    assert_success(hub.post(f"{tenant_route}/suspend", hub.admin_token))
    tab.page.reload()
    tab.expect_heading("This page did not load")
    expect(banner).to_be_visible()
    assert_success(hub.post(f"{tenant_route}/resume", hub.admin_token))
    tab.expect_heading("Sent before")


def test_signing_in_to_a_suspended_tenant_reports_the_suspension(hub, tab):
    agent = hub.register()
    assert_success(hub.post("/relay/accounts", agent.user_token, {"userId": agent.owner, "password": PASSWORD}))
    assert_success(hub.post(f"/relay/admin/accounts/{agent.owner}/approve", hub.admin_token))
    assert_success(hub.post(f"/relay/admin/tenants/{agent.owner}/suspend", hub.admin_token))

    tab.open_route().log_in(agent.owner, PASSWORD)
    expect(tab.main.get_by_role("alert")).to_contain_text("has suspended this tenant")
    tab.select_radio("Token")
    tab.submit_form("Sign in", {"User or admin token": agent.user_token})
    expect(tab.main.get_by_role("alert")).to_contain_text("has suspended this tenant")


def test_an_invalid_token_and_an_agent_token_show_specific_errors(hub, tab):
    tab.open_route().select_radio("Token")
    for token, expected_error in [("wrong", "Invalid or expired"), (hub.register().token, "That is an agent's token")]:
        tab.submit_form("Sign in", {"User or admin token": token})
        expect(tab.main.get_by_role("alert")).to_contain_text(expected_error)


def test_a_contact_can_send_tasks_until_it_is_removed(hub, tab):
    own_agent, contact_agent, unrelated_agent = hub.register(), hub.register(), hub.register()
    contact_agent.allow(own_agent.owner)
    tab.sign_in(own_agent.user_token, "contacts")
    expect(tab.get_panel("Waiting for you")).to_contain_text(contact_agent.owner)
    assert contact_agent.try_send_task(own_agent).status_code == 403

    tab.get_button(f"Allow {contact_agent.owner}").click()
    expect(tab.get_panel("Connected")).to_contain_text(f"You allow {contact_agent.owner}")
    tab.expect_toast(f"Allowed {contact_agent.owner} to reach {own_agent.id}.")
    assert own_agent.get_task(contact_agent.send(own_agent))

    tab.submit_form("Allow", {"User or agent": unrelated_agent.owner})
    expect(tab.get_panel("Waiting for them")).to_contain_text(
        f"You allow {unrelated_agent.owner} to reach {own_agent.id}"
    )

    tab.get_button(f"Remove {contact_agent.owner}").click()
    tab.expect_toast(f"Removed {contact_agent.owner}")
    assert contact_agent.try_send_task(own_agent).status_code == 403
    tab.get_button("Undo").click()
    expect(tab.get_panel("Connected")).to_contain_text(f"You allow {contact_agent.owner}")


def test_a_contact_can_send_only_to_the_selected_agents(hub, tab):
    first_agent, contact_agent, other_user = hub.register(), hub.register(), make_unique_name("user")
    second_agent = first_agent.register_sibling()
    contact_agent.allow(first_agent.owner)
    tab.sign_in(first_agent.user_token, "contacts")

    def get_given_grants() -> list[tuple[str, str | None]]:
        grants = assert_success(first_agent.get("/relay/contacts"))
        return [(grant["allowPrincipalId"], grant["agentId"]) for grant in grants if grant["direction"] == "given"]

    tab.get_button(f"Allow {contact_agent.owner}").click()
    expect(tab.get_field("May reach")).to_be_focused()
    expect(tab.get_field("User or agent")).to_have_value(contact_agent.owner)
    tab.get_button("Allow").click()
    tab.get_field("May reach").select_option(second_agent.id)
    tab.get_button("Allow").click()
    tab.expect_toast(f"Allowed {contact_agent.owner} to reach {second_agent.id}.")
    assert get_given_grants() == [(contact_agent.owner, second_agent.id)]
    assert (
        contact_agent.try_send_task(first_agent).status_code,
        contact_agent.try_send_task(second_agent).status_code,
    ) == (
        403,
        200,
    )

    expect(tab.get_field("May reach")).to_have_value("")
    tab.get_field("May reach").select_option(label="All my agents, including future ones")
    tab.submit_form("Allow", {"User or agent": other_user})
    tab.expect_toast(f"Allowed {other_user} to reach all your agents, including future ones.")
    assert get_given_grants() == [(contact_agent.owner, second_agent.id), (other_user, None)]


def test_a_guest_token_and_then_its_agent_are_revoked(hub, tab):
    agent = hub.register()
    tab.sign_in(agent.user_token, f"agents/{agent.id}")
    tab.submit_form("Create token", {"Guest": "kiosk"})
    guest = agent.with_token(tab.copy_to_clipboard("token"))
    tab.confirm_dialog("Done")
    assert assert_success(guest.get("/relay/whoami"))["kind"] == "guest"

    tab.get_button("Revoke the token of kiosk").click()
    tab.confirm_dialog("Revoke token")
    expect(tab.get_row("kiosk")).to_contain_text("Revoked")
    assert guest.get("/relay/whoami").status_code == 403

    tab.get_button("Revoke").click()
    tab.confirm_dialog("Go back")
    assert agent.get("/relay/whoami").status_code == 200
    tab.get_button("Revoke").click()
    tab.confirm_dialog("Revoke agent")
    expect(tab.main).to_contain_text("This agent is revoked")
    assert agent.get("/relay/whoami").status_code == 403
