"""A list is complete, has more pages, or shows a truncation notice."""

from playwright.sync_api import Route, expect

from console.tab import Tab
from harness import assert_success, make_unique_name


def limit_page_size(tab: Tab, route_path: str, page_size: int) -> None:
    """Makes the hub return short pages, as it does for large entries."""

    def replace_limit(route: Route) -> None:
        path, _, query = route.request.url.partition("?")
        parameters = [parameter for parameter in query.split("&") if not parameter.startswith("limit=")]
        route.continue_(url=f"{path}?{'&'.join([f'limit={page_size}', *parameters])}")

    tab.page.route(f"**/{route_path}?*", replace_limit)


def test_a_task_shows_a_notice_that_earlier_progress_notes_are_omitted(hub, tab):
    caller, executor = hub.register_pair()
    task = caller.send(executor)
    [claim] = executor.claim_tasks(leaseSeconds=600)

    def send_notes(note_numbers: range) -> None:
        update = {"taskId": task["id"], "lease": claim["lease"], "state": "TASK_STATE_WORKING"}
        executor.claim_tasks(
            max=0, updates=[update | {"message": {"parts": [{"text": f"note {number}"}]}} for number in note_numbers]
        )

    send_notes(range(1, 151))
    conversation = tab.sign_in(caller.user_token, f"tasks/{task['id']}").get_panel("Conversation")
    notice = conversation.get_by_text("Only the latest 200 progress notes are shown.")
    tab.expect_connection_status()
    expect(conversation.get_by_text("note 1", exact=True)).to_be_visible()
    expect(notice).to_be_hidden()

    send_notes(range(151, 211))
    for _ in ("from the stream", "from the log"):
        expect(conversation).to_contain_text("note 210")
        expect(conversation.get_by_text("note 1", exact=True)).to_have_count(0)
        expect(notice).to_be_visible()
        tab.page.reload()


def test_the_live_view_shows_truncation_notices(hub, tab):
    caller = hub.register()
    executors = [caller.register_sibling() for _ in range(13)]
    tab.sign_in(caller.user_token).expect_connection_status()
    expect(tab.main.get_by_text("shows").filter(visible=True)).to_have_count(0)

    for executor in executors * 4:
        caller.send(executor)

    for notice in ("The graph shows 11 of 13 pairs.", "the busiest 6 of 13 pairs.", "Only the latest 50 events"):
        expect(tab.main.get_by_text(notice)).to_be_visible()
    expect(tab.main.get_by_text("are not counted")).to_be_hidden()
    limit_page_size(tab, "relay/tasks", 10)
    tab.page.reload()
    expect(tab.main.get_by_text("are not counted")).to_be_visible()


def test_the_contact_form_lists_the_agents_of_every_page(hub, tab):
    agent = hub.register()
    agent_ids = sorted([agent.id, agent.register_sibling().id, agent.register_sibling().id])
    limit_page_size(tab, "relay/my/agents", 1)

    options = tab.sign_in(agent.user_token, "contacts").get_field("May reach").get_by_role("option")

    expect(options).to_have_count(len(agent_ids) + 2)
    assert sorted(options.all_inner_texts()[1:-1]) == agent_ids


def test_undo_restores_the_grants_of_every_page(hub, tab):
    agent, contact_id = hub.register(), make_unique_name("contact")
    agent.allow(contact_id)
    agent.allow(contact_id, agentId=agent.id)
    limit_page_size(tab, "relay/contacts", 1)

    tab.sign_in(agent.user_token, "contacts").get_button(f"Remove {contact_id}").click()
    tab.get_button("Undo").click()

    tab.expect_toast(f"Allowed {contact_id} to reach {agent.id}")
    assert [grant["agentId"] for grant in assert_success(agent.get("/relay/contacts"))] == [None, agent.id]


def test_identical_audit_entries_are_all_kept_after_a_refresh(hub, tab):
    agent = hub.register()
    entries = assert_success(agent.get("/relay/my/audit"))[:1] * 2
    tab.page.route("**/relay/my/audit?*", lambda route: route.fulfill(json=entries))
    tab.sign_in(agent.user_token, "audit")
    expect(tab.get_row(agent.id)).to_have_count(2)

    entries.append(entries[0])
    tab.get_button("Refresh").click()

    expect(tab.get_row(agent.id)).to_have_count(3)


def test_the_agent_list_shows_each_owner_and_whether_the_user_can_send(hub, tab):
    caller, contact_agent = hub.register_pair()
    contact_agent.allow(caller.owner)
    public_agent = hub.register(visibility="public")
    tab.sign_in(caller.user_token, "agents")

    for agent, expected_labels in (
        (caller, ["Yours"]),
        (contact_agent, ["Can send", f"By {contact_agent.owner}"]),
        (public_agent, ["Needs consent", f"By {public_agent.owner}"]),
    ):
        tab.main.get_by_label("Search agents").fill(agent.id)
        agent_card = tab.main.locator(".agent-card", has_text=agent.id)
        for label in expected_labels:
            expect(agent_card).to_contain_text(label)
