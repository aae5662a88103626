"""The agents to which `hubctl allow` grants access."""

import pytest

from harness import make_unique_name


class Tenant:
    """Two agents in hubctl's store, and a peer of another tenant that has allowed both."""

    def __init__(self, hub, hubctl):
        self.owner, self.first_id, self.last_id = (
            make_unique_name("owner"),
            make_unique_name("first"),
            make_unique_name("last"),
        )
        self.owner_env = {"A2A_OWNER_TOKEN": hub.sign_owner_jwt(self.owner)}
        self.peer = hub.register()
        self.peer.allow(self.owner)
        for agent_id in (self.first_id, self.last_id):
            hubctl.run_command("register", agent_id, "--owner", self.owner, env=self.owner_env)

    def list_accessible_agents(self):
        statuses = {
            agent_id: self.peer.try_send_task(agent_id).status_code for agent_id in (self.first_id, self.last_id)
        }
        assert set(statuses.values()) <= {200, 403}
        return [agent_id for agent_id, status in statuses.items() if status == 200]


@pytest.fixture
def tenant(hub, hubctl):
    return Tenant(hub, hubctl)


def test_allow_applies_only_to_the_acting_agent_and_prints_its_id(hubctl, tenant):
    stdout = hubctl.run_command("--as", tenant.first_id, "allow", tenant.peer.id).stdout

    assert tenant.list_accessible_agents() == [tenant.first_id]
    assert tenant.first_id in stdout
    assert tenant.peer.id in stdout


def test_allow_without_as_applies_only_to_the_agent_registered_last(hubctl, tenant):
    grant = hubctl.run_json("allow", tenant.peer.id)

    assert tenant.list_accessible_agents() == [tenant.last_id]
    assert (grant["allowPrincipalId"], grant["agentId"]) == (tenant.peer.id, tenant.last_id)


def test_allow_with_a2a_token_applies_only_to_that_tokens_agent(hub, hubctl):
    allowed_agent, peer = hub.register(), hub.register()
    denied_agent = allowed_agent.register_sibling()
    peer.allow(allowed_agent.owner)

    hubctl.run_command("allow", peer.id, env={"A2A_TOKEN": allowed_agent.token})

    assert [peer.try_send_task(agent).status_code for agent in (allowed_agent, denied_agent)] == [200, 403]


def test_allowing_one_peer_for_a_second_agent_keeps_the_first_grant(hubctl, tenant):
    for agent_id in (tenant.first_id, tenant.last_id):
        hubctl.run_command("--as", agent_id, "allow", tenant.peer.id)

    assert tenant.list_accessible_agents() == [tenant.first_id, tenant.last_id]


def test_all_agents_applies_to_every_agent_of_the_owner(hubctl, tenant):
    grant = hubctl.run_json("--as", tenant.first_id, "allow", tenant.peer.id, "--all-agents")

    assert tenant.list_accessible_agents() == [tenant.first_id, tenant.last_id]
    assert (grant["allowPrincipalId"], grant["agentId"]) == (tenant.peer.id, None)


def test_only_and_all_agents_conflict(hubctl, tenant):
    stderr = hubctl.run_command("allow", tenant.peer.id, "--only", tenant.first_id, "--all-agents", status=2).stderr

    assert "cannot be used with" in stderr
    assert tenant.list_accessible_agents() == []


def test_an_owner_must_pass_only_or_all_agents(hub, make_hubctl, tenant):
    owner_hubctl = make_hubctl(hub)
    owner_hubctl.env |= tenant.owner_env

    stderr = owner_hubctl.run_command("allow", tenant.peer.id, status=2).stderr
    assert "--only" in stderr
    assert "--all-agents" in stderr
    assert tenant.list_accessible_agents() == []

    owner_hubctl.run_command("allow", tenant.peer.id, "--only", tenant.first_id)
    assert tenant.list_accessible_agents() == [tenant.first_id]

    owner_hubctl.run_command("allow", tenant.peer.id, "--all-agents")
    assert tenant.list_accessible_agents() == [tenant.first_id, tenant.last_id]
