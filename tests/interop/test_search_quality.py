"""Agent search ranks the expected agent first for model-labelled queries, and returns per-viewer fields."""

import json
from pathlib import Path

from harness import assert_success, connect_agents, make_unique_name
from safety.safety_helpers import iterate_pages

DATA_DIRECTORY = Path(__file__).with_name("search")
MIN_FIRST_RANK_RATIO = 0.85


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def search_agents(viewer, query):
    return assert_success(viewer.get("/relay/agents", params={"q": query}))


def list_missed_queries(hub, queries):
    """Registers the agents, alternately public and private. Returns each query whose first result is unexpected."""
    viewer = hub.register()
    for index, card in enumerate(read_json_lines(DATA_DIRECTORY / "agents.jsonl")):
        viewer.register_sibling(card.pop("id"), card=card, visibility="public" if index % 2 else "private")
    results = [(query, [entry["id"] for entry in search_agents(viewer, query["query"])[:3]]) for query in queries]
    return [(query, agent_ids) for query, agent_ids in results if agent_ids[:1] != [query["expected"]]]


def test_expected_agent_is_first_for_most_queries(make_hub):
    queries = read_json_lines(DATA_DIRECTORY / "queries.jsonl")

    missed_queries = list_missed_queries(make_hub(), queries)

    assert 1 - len(missed_queries) / len(queries) >= MIN_FIRST_RANK_RATIO, missed_queries


def test_agent_with_both_words_outranks_those_named_after_one(hub):
    viewer, (first_word, second_word) = hub.register(), (make_unique_name(name)[-8:] + name for name in ("a", "b"))
    for word in (first_word, second_word):
        viewer.register_sibling(card={"name": word, "description": word, "skills": [{"id": word, "tags": [word]}]})
    two_word_agent = viewer.register_sibling(card={"name": "Clerk", "description": f"{first_word}, {second_word}"})

    assert search_agents(viewer, f"{first_word} {second_word}")[0]["id"] == two_word_agent.id


def test_entries_include_the_owner_and_whether_the_viewer_may_send(hub):
    viewer, word = hub.register(), make_unique_name("topic").replace("-", "")
    contact, unrelated_agent = (hub.register(card={"name": word}, visibility="public") for _ in range(2))
    connect_agents(viewer, contact)

    entries = {entry["id"]: (entry["owner"], entry["canSend"]) for entry in search_agents(viewer, word)}

    assert entries == {contact.id: (contact.owner, True), unrelated_agent.id: (unrelated_agent.owner, False)}


def test_terms_of_invisible_agents_do_not_affect_results(hub):
    viewer = hub.register(card={"name": "Xylophones"})
    assert [entry["id"] for entry in search_agents(viewer, "xylophine")] == [viewer.id]

    hub.register(card={"name": "Xylophine"})

    assert [entry["id"] for entry in search_agents(viewer, "xylophine")] == [viewer.id]


def test_rare_word_with_a_common_one_ranks_and_pages_every_match(hub):
    viewer, (common_word, rare_word) = hub.register(), (make_unique_name(name)[-8:] + name for name in ("a", "b"))

    def register_agent(**card):
        return viewer.register_sibling(card=card, visibility="public").id

    common_ids = sorted(register_agent(name=common_word) for _ in range(64))
    two_word_id, rare_id = register_agent(description=f"{common_word} {rare_word}"), register_agent(name=rare_word)

    pages = iterate_pages(hub, "/relay/agents", viewer.token, q=f"{common_word} {rare_word}", limit=20)
    assert [entry["id"] for page in pages for entry in page] == [two_word_id, rare_id, *common_ids]
