"""Contact grants between tenants, and agent visibility."""

import time

import pytest
from safety_helpers import (
    assert_error,
    get_ids,
    get_owner_client,
    iterate_pages,
    list_visible_agents,
    read_events_until,
    revoke_agent,
    revoke_contact,
)

from harness import STAMP_URI, assert_success, connect_agents, make_unique_name, wait_until
from reliability.product_timers import run_with_timer


def can_send_task(sender, target):
    response = sender.try_send_task(target)
    if response.status_code != 200:
        assert_error(response, 403, "not authorized")
        return False
    return bool(assert_success(response))


def list_grants(agent):
    grants = assert_success(agent.get("/relay/contacts"))
    return sorted(
        (grant["direction"], grant["ownerUserId"], grant["allowPrincipalId"], grant["mutual"]) for grant in grants
    )


def test_agents_of_one_tenant_need_no_grant(hub):
    agent = hub.register()
    assert can_send_task(agent.register_sibling(), agent)
    assert can_send_task(get_owner_client(agent), agent)


def test_both_tenants_must_opt_in(hub):
    first_agent, other_agent = hub.register(), hub.register()
    assert not can_send_task(first_agent, other_agent)
    other_agent.allow(first_agent)
    assert not can_send_task(first_agent, other_agent)
    assert not can_send_task(other_agent, first_agent)
    assert list_grants(other_agent) == [("given", other_agent.owner, first_agent.id, False)]
    assert list_grants(first_agent) == [("received", other_agent.owner, first_agent.id, False)]

    get_owner_client(first_agent).allow(other_agent)
    assert can_send_task(first_agent, other_agent)
    assert can_send_task(other_agent, first_agent)
    assert list_grants(first_agent) == [
        ("given", first_agent.owner, other_agent.id, True),
        ("received", other_agent.owner, first_agent.id, True),
    ]

    revoke_contact(other_agent, first_agent.id)
    assert list_grants(first_agent) == [("given", first_agent.owner, other_agent.id, False)]


def test_a_grant_to_an_agent_does_not_cover_its_siblings_or_owner(hub):
    sender, target = hub.register_pair()
    assert not can_send_task(sender.register_sibling(), target)
    assert not can_send_task(get_owner_client(sender), target)
    assert can_send_task(sender, target.register_sibling())


def test_a_grant_to_a_user_covers_the_user_and_later_agents(hub):
    sender, target = hub.register(), hub.register()
    sender.allow(target.owner)
    target.allow(sender.owner.upper())
    assert can_send_task(sender.register_sibling(), target)
    assert get_owner_client(sender).send(target)["metadata"][STAMP_URI]["from"] == sender.owner


def test_a_grant_can_be_limited_to_one_agent(hub):
    sender, granted_agent = hub.register(), hub.register()
    ungranted_agent = granted_agent.register_sibling()
    sender.allow(granted_agent.owner)
    granted_agent.allow(sender, agentId=granted_agent.id)
    assert can_send_task(sender, granted_agent)
    assert not can_send_task(sender, ungranted_agent)
    assert granted_agent.id in list_visible_agents(sender)
    assert ungranted_agent.id not in list_visible_agents(sender)
    assert [
        grant["agentId"]
        for grant in assert_success(granted_agent.get("/relay/contacts"))
        if grant["direction"] == "given"
    ] == [granted_agent.id]


def test_a_grant_expires(replicas):
    first_replica, second_replica = replicas
    sender, target = first_replica.register(), first_replica.register()
    sender.allow(target)

    def use_grant(lifetime, _stopwatch):
        earliest_expiry = time.time() + lifetime
        target.allow(sender, expiresIn=lifetime)
        latest_expiry = time.time() + lifetime
        assert can_send_task(sender.with_hub(second_replica), target)
        expiries = [
            grant["expiresAt"]
            for grant in assert_success(target.get("/relay/contacts"))
            if grant["direction"] == "given"
        ]
        assert len(expiries) == 1
        assert earliest_expiry - 1 <= expiries[0] <= latest_expiry + 1
        return latest_expiry

    expiry = run_with_timer(use_grant)
    wait_until(lambda: time.time() > expiry, 60, "the grant to expire")
    assert not can_send_task(sender.with_hub(second_replica), target)
    assert target.id not in list_visible_agents(sender)
    assert list_grants(sender) == [("given", sender.owner, target.id, False)]


def test_a_tenant_cannot_change_another_tenants_grants(hub):
    other_agent, target = hub.register(), hub.register()
    body = {"ownerUserId": target.owner, "allowPrincipalId": other_agent.id}
    for action in ("allow", "revoke"):
        assert_error(other_agent.post(f"/relay/contacts/{action}", body), 403)
    assert list_grants(target) == []


def test_grants_are_not_transitive(hub):
    sender, intermediary = hub.register_pair()
    indirect_contact = hub.register()
    connect_agents(intermediary, indirect_contact)
    assert not can_send_task(sender, indirect_contact)


def test_a_grant_to_an_unregistered_name_gets_the_same_response_and_applies_after_registration(hub):
    grantor, existing_agent, unregistered_name = (
        hub.register(),
        hub.register(make_unique_name("name")),
        make_unique_name("name"),
    )
    bodies = [str(grantor.allow(name)).replace(name, "NAME") for name in (existing_agent.id, unregistered_name)]
    assert bodies[0] == bodies[1]
    assert list_grants(grantor) == sorted(
        ("given", grantor.owner, name, False) for name in (existing_agent.id, unregistered_name)
    )

    new_agent = hub.register(unregistered_name)
    new_agent.allow(grantor)
    assert can_send_task(new_agent, grantor)


def test_the_list_the_cards_and_the_timeline_expose_the_same_agents(hub):
    viewer, contact = hub.register_pair()
    one_way_contact, unrelated_agent = hub.register(), hub.register()
    one_way_contact.allow(viewer)
    with hub.stream("/relay/events", viewer.token) as timeline:
        hidden_ids = [one_way_contact.register_sibling().id, unrelated_agent.register_sibling().id]
        visible_ids = [
            contact.register_sibling().id,
            unrelated_agent.register_sibling(visibility="public").id,
            viewer.register_sibling().id,
        ]
        timeline_agent_ids = set()
        while not timeline_agent_ids >= set(visible_ids):
            timeline_agent_ids |= {event.get("agentId") for event in read_events_until(timeline, lambda _: True)}

    listed_agents = list_visible_agents(viewer)
    for agent_id in hidden_ids + visible_ids:
        card_paths = [f"/.well-known/{agent_id}.json", f"/agents/{agent_id}/.well-known/agent-card.json"]
        visibility = [
            agent_id in listed_agents,
            agent_id in timeline_agent_ids,
            *(viewer.get(card_path).status_code == 200 for card_path in card_paths),
        ]
        assert visibility == [agent_id in visible_ids] * 4, agent_id


def test_a_public_agent_is_visible_but_needs_a_grant_for_sends(hub):
    public_agent, unrelated_agent = hub.register(visibility="public"), hub.register()
    assert assert_success(hub.get(f"/.well-known/{public_agent.id}.json"))["name"] == public_agent.id
    assert public_agent.id in list_visible_agents(unrelated_agent)
    assert not can_send_task(unrelated_agent, public_agent)
    assert_error(hub.get("/relay/agents"), 403, "directory requires a credential")

    body = {"card": {"name": public_agent.id}, "visibility": "private"}
    assert_success(public_agent.request("PUT", f"/relay/agents/{public_agent.id}/card", json=body))
    assert_error(hub.get(f"/.well-known/{public_agent.id}.json"), 404, "unknown agent")
    assert public_agent.id not in list_visible_agents(unrelated_agent)


def test_a_revoked_agent_is_removed_from_the_directory(hub):
    viewer, agent = hub.register_pair()
    revoke_agent(agent)
    assert agent.id not in list_visible_agents(viewer)
    assert_error(viewer.get(f"/.well-known/{agent.id}.json"), 404, "unknown agent")


def test_an_open_directory_lists_every_agent_but_grants_nothing(make_hub):
    hub = make_hub(A2A_OPEN_DIRECTORY=True)
    first_agent, other_agent = hub.register(), hub.register()
    assert (
        set(list_visible_agents(first_agent))
        == set(list_visible_agents(first_agent, q="agent"))
        == {first_agent.id, other_agent.id}
    )
    assert assert_success(hub.get(f"/.well-known/{other_agent.id}.json"))["name"] == other_agent.id
    assert not can_send_task(first_agent, other_agent)


def test_search_ranks_words_in_names_descriptions_skills_and_tags(hub):
    viewer = hub.register()
    skill = {"id": "reconcile", "name": "Reconcile", "description": "Matches payments", "tags": ["bookkeeping"]}
    weak_match = viewer.register_sibling(card={"name": "Clerk", "description": "Files letters and the odd invoice."})
    best_match = viewer.register_sibling(
        card={"name": "Invoice reader", "description": "Reads invoices.", "skills": [skill]}
    )
    hidden_agent = hub.register(card={"name": "Invoice invoice", "skills": [skill]})

    def search_agents(**params):
        return [
            entry_id
            for entry_id in list_visible_agents(viewer, **params)
            if entry_id in (viewer.id, weak_match.id, best_match.id, hidden_agent.id)
        ]

    assert search_agents(q="INVOICES") == [best_match.id, weak_match.id]
    assert search_agents(q="invoice", limit=1) == [best_match.id, weak_match.id]
    for params in ({"q": "reconcile"}, {"q": "payments"}, {"q": "bookkeeping"}, {"skill": "reconcile"}):
        assert search_agents(**params) == [best_match.id], params
    for query in ("zeppelin", "zeppelin' & | ! ( :*", "%"):
        assert search_agents(q=query) == [], query
    assert viewer.get("/relay/agents", params={"q": "a\0b"}).status_code in (200, 400)

    entry = list_visible_agents(viewer)[best_match.id]
    assert (entry["name"], entry["description"], entry["skills"]) == (
        "Invoice reader",
        "Reads invoices.",
        ["Reconcile"],
    )
    assert entry["url"] == best_match.url


def test_search_pages_through_public_and_private_matches_by_rank_and_reflects_changes(hub):
    first_word, second_word = (make_unique_name("word").replace("-", "") for _ in range(2))
    viewer, contact = hub.register_pair({"name": "Plain", "description": first_word})
    name_match = hub.register(card={"name": first_word}, visibility="public")
    skill_match = viewer.register_sibling(card={"name": "Plain", "skills": [{"id": "work", "tags": [first_word]}]})
    two_word_match = hub.register(
        card={"name": "Plain", "description": f"{first_word} {first_word} {second_word}"}, visibility="public"
    )
    hub.register(card={"name": f"{first_word} {second_word}"})

    def search_agents(words, **filters):
        return [
            entry_id
            for page in iterate_pages(hub, "/relay/agents", viewer.token, q=words, **filters)
            for entry_id in get_ids(page)
        ]

    def reregister_agent(agent, **fields):
        hub.register(agent.id, agent.owner, ownerToken=agent.user_token, **fields)

    assert (
        search_agents(first_word)
        == search_agents(first_word, limit=1)
        == [name_match.id, skill_match.id, two_word_match.id, contact.id]
    )
    assert search_agents(f"{second_word} the {first_word}", limit=3) == [
        two_word_match.id,
        name_match.id,
        skill_match.id,
        contact.id,
    ]
    assert search_agents(first_word, skill="work", limit=1) == [skill_match.id]
    reregister_agent(name_match, card={"name": first_word}, visibility="private")
    reregister_agent(two_word_match, card={"name": second_word}, visibility="public")
    revoke_agent(skill_match)
    assert (search_agents(first_word), search_agents(second_word)) == ([contact.id], [two_word_match.id])


def test_a_card_with_many_words_is_indexed_by_its_highest_weighted_ones(hub):
    def generate_text(prefix):
        return " ".join(f"{prefix}{index}x·{prefix}{index}y" for index in range(4000))

    skill = {"id": "work", "name": "Zymurgy", "description": generate_text("s")}
    agent = hub.register(card={"name": "Zygote", "description": generate_text("d"), "skills": [skill]})
    assert list(list_visible_agents(agent, q="zygote")) == list(list_visible_agents(agent, q="zymurgy")) == [agent.id]
    assert not list_visible_agents(agent, q="s999y")


@pytest.mark.parametrize("path", ["/relay/agents", "/relay/my/agents"])
def test_lists_of_agents_are_paged(hub, path):
    viewer = hub.register()
    own_ids = [viewer.id] + [viewer.register_sibling().id for _ in range(4)]
    pages = list(iterate_pages(hub, path, viewer.token, limit=2))
    assert all(len(page) <= 2 for page in pages)
    assert sorted(entry_id for page in pages for entry_id in get_ids(page) if entry_id in own_ids) == sorted(own_ids)
