//! The `Directory` gRPC service.

use futures::Stream;
use hub_domain::{Actor, AgentId, ChangeSeq, DurationMs, PrincipalName, TenantId, Timestamp};
use hub_model::card::{Card, Endpoints};
use hub_model::{Dialect, Result};
use hub_proto::convert::{decode_actor, decode_page, decode_principal};
use hub_proto::*;
use hub_runtime::Lifecycle;

use crate::domain::card::{AdmissionRules, CardFormat};
use crate::domain::contact;
use crate::domain::contact_request::Denial;
use crate::domain::search::SearchMatch;
use crate::domain::search::query::SearchQuery;
use crate::service::card::CardService;
use crate::service::contact::ContactService;
use crate::service::contact_request::ContactRequestService;
use crate::service::presence::PresenceService;
use crate::service::replication::Replicator;
use crate::service::route::RouteService;
use crate::service::search::SearchService;

pub struct GrpcService {
    pub lifecycle: Lifecycle,
    pub cards: CardService,
    pub contacts: ContactService,
    pub contact_requests: ContactRequestService,
    pub presence: PresenceService,
    pub replicator: Replicator,
    pub routes: RouteService,
    pub search: SearchService,
}

hub_runtime::implement_rpcs!(directory_server::Directory, GrpcService, {
    wait_for_replication(ChangePosition) -> Empty;
    changes_after(ChangePosition) -> Changes;
    get_limit_usage(TenantRequest) -> LimitUsages;
    find_route(NameRequest) -> Route;
    check_visibility(NameRequest) -> Visibility;
    search(SearchRequest) -> Entries;
    get_card(CardRequest) -> ServedCard;
    get_keys(Empty) -> KeySet;
    allow(GrantRequest) -> Empty;
    disallow(GrantRequest) -> Empty;
    list_contacts(ListRequest) -> Contacts;
    request_contact(NewContactRequest) -> ContactRequestId;
    list_contact_requests(ListRequest) -> ContactRequests;
    count_pending_requests(Caller) -> RequestCount;
    approve_request(RequestApproval) -> Empty;
    deny_request(RequestDenial) -> Empty;
    get_contact_policy(Caller) -> ContactPolicy;
    set_contact_policy(ContactPolicyChange) -> Empty;
    record_heartbeats(AgentIds) -> Empty;
    filter_online(AgentIds) -> AgentIds;
} streams {
    watch_presence as WatchPresenceStream(Caller) -> TimelineEvent;
});

fn decode_grant(request: GrantRequest) -> (Actor, contact::GrantRequest) {
    let GrantRequest {
        caller,
        owner_user_id: owner_name,
        principal: grantee_name,
        agent_id: agent_name,
        lifetime,
        terms,
    } = request;
    let decode_terms = |GrantTerms { skills, tasks_per_day, active_tasks, priority }| contact::GrantTerms {
        skills,
        tasks_per_day,
        active_tasks,
        priority,
    };
    let (lifetime, terms) = (lifetime.map(DurationMs), terms.map(decode_terms));
    (decode_actor(caller), contact::GrantRequest { owner_name, grantee_name, agent_name, lifetime, terms })
}

fn encode_terms(
    contact::GrantTerms { skills, tasks_per_day, active_tasks, priority }: contact::GrantTerms,
) -> GrantTerms {
    GrantTerms { skills, tasks_per_day, active_tasks, priority }
}

fn decode_agents(agents: AgentIds) -> Vec<AgentId> {
    agents.ids.into_iter().filter_map(AgentId::decode).collect()
}

impl GrpcService {
    async fn wait_for_replication(&self, position: ChangePosition) -> Result<Empty> {
        self.replicator.wait_for_replication(ChangeSeq(position.seq())).await.map(|()| Empty {})
    }

    async fn get_limit_usage(&self, request: TenantRequest) -> Result<LimitUsages> {
        Ok(LimitUsages::from_iter([self.contact_requests.load_limit_usage(request.authorize_tenant()?).await?]))
    }

    async fn changes_after(&self, position: ChangePosition) -> Result<Changes> {
        self.routes.load_changes(position.seq.map(ChangeSeq)).await.map(Changes::from)
    }

    async fn find_route(&self, request: NameRequest) -> Result<Route> {
        let name = PrincipalName::parse_for_lookup(&request.name);
        let route = self.routes.find_route(&decode_principal(request.caller), name.as_ref()).await?;
        let AdmissionRules { skill_ids, input_modes, extensions } = route.cards.parse_admission_rules()?;
        let (grant, terms) = route.one_way_grant.unzip();
        Ok(Route {
            grant,
            terms: terms.map(encode_terms),
            agent: AgentId::encode(route.agent.id),
            agent_name: route.agent.name,
            tenant: TenantId::encode(route.agent.tenant),
            tenant_name: route.agent.tenant_name,
            skill_ids,
            extensions,
            input_modes,
            remaining_ms: route.remaining_time.map(|duration| duration.0),
            seq: route.seq.0,
        })
    }

    async fn check_visibility(&self, request: NameRequest) -> Result<Visibility> {
        let name = PrincipalName::parse_for_lookup(&request.name);
        Ok(Visibility {
            is_visible: self.routes.is_name_visible(&decode_principal(request.caller), name.as_ref()).await?,
        })
    }

    async fn search(&self, request: SearchRequest) -> Result<Entries> {
        let query = SearchQuery::parse(&request.query, &request.skill, request.online);
        let page =
            self.search.search_agents(&decode_principal(request.caller), query, &decode_page(request.page)).await?;
        let encode_entry = |SearchMatch { name: id, owner_name, card, is_online, last_seen, can_send }| {
            let card = Card::read("card", &card)?;
            Ok(Entry {
                name: if card.name.is_empty() { id.clone() } else { card.name },
                description: card.description,
                skills: card.skills.into_iter().map(|skill| skill.name).collect(),
                online: is_online,
                owner: owner_name,
                can_send,
                last_seen: last_seen.map(Timestamp::as_seconds),
                url: Endpoints::new(&self.search.public_url, &id, false).url + "/",
                id,
            })
        };
        Ok(Entries {
            items: page.items.into_iter().map(encode_entry).collect::<Result<_>>()?,
            next_cursor: page.next_cursor,
        })
    }

    async fn get_card(&self, request: CardRequest) -> Result<ServedCard> {
        let dialect = if request.is_legacy { Dialect::V03 } else { Dialect::V1 };
        let format = CardFormat { dialect, is_for_grpc: request.is_for_grpc };
        let (viewer, name) = (decode_principal(request.caller), PrincipalName::parse_for_lookup(&request.agent_id));
        let card = match request.agent_id.is_empty() {
            true => self.cards.get_hub_card(format, request.is_extended)?,
            false => self.cards.get_agent_card(&viewer, name.as_ref(), format, request.is_extended).await?,
        };
        Ok(ServedCard { json: card.json, modified_at: card.modified_at.0 })
    }

    async fn get_keys(&self, _: Empty) -> Result<KeySet> {
        Ok(KeySet { json: self.cards.signer.key_set.clone() })
    }

    async fn allow(&self, request: GrantRequest) -> Result<Empty> {
        let (actor, request) = decode_grant(request);
        self.contacts.add_grant(&actor, request, None).await.map(|()| Empty {})
    }

    async fn disallow(&self, request: GrantRequest) -> Result<Empty> {
        let (actor, request) = decode_grant(request);
        self.contacts.remove_grants(&actor, request).await.map(|()| Empty {})
    }

    async fn list_contacts(&self, request: ListRequest) -> Result<Contacts> {
        let (principal, page) = request.into_parts();
        let (items, next_cursor) =
            self.contacts.list_contacts(&principal, &page).await?.into_parts(|contact| Contact {
                direction: if contact.is_given { "given" } else { "received" }.into(),
                owner_user_id: contact.owner_name,
                allow_principal_id: contact.grantee_name,
                agent_id: contact.agent_name,
                expires_at: contact.expires_at.map(Timestamp::as_seconds),
                mutual: contact.is_mutual,
                one_way: contact.is_one_way,
                skills: contact.terms.skills,
                tasks_per_day: contact.terms.tasks_per_day,
                active_tasks: contact.terms.active_tasks,
                priority: contact.terms.priority,
            });
        Ok(Contacts { items, next_cursor })
    }

    async fn request_contact(
        &self,
        NewContactRequest { caller, to, note }: NewContactRequest,
    ) -> Result<ContactRequestId> {
        Ok(ContactRequestId { id: self.contact_requests.send_request(&decode_actor(caller), &to, note).await? })
    }

    async fn list_contact_requests(&self, request: ListRequest) -> Result<ContactRequests> {
        let (principal, page) = request.into_parts();
        let (items, next_cursor) =
            self.contact_requests.list_requests(&principal, &page).await?.into_parts(|request| ContactRequest {
                id: request.id,
                direction: if request.is_sent { "sent" } else { "received" }.into(),
                from: request.from_name,
                from_owner: request.from_owner,
                to: request.to_name,
                note: request.note,
                state: request.state,
                created_at: request.created_at.as_seconds(),
            });
        Ok(ContactRequests { items, next_cursor })
    }

    async fn count_pending_requests(&self, caller: Caller) -> Result<RequestCount> {
        Ok(RequestCount { count: self.contact_requests.count_pending_requests(&caller.into()).await? })
    }

    async fn approve_request(&self, approval: RequestApproval) -> Result<Empty> {
        let (actor, grant) = decode_grant(approval.grant.unwrap_or_default());
        self.contact_requests.approve_request(&actor, &approval.id, grant).await.map(|()| Empty {})
    }

    async fn deny_request(&self, denial: RequestDenial) -> Result<Empty> {
        let kind = if denial.blocks_tenant { Denial::Blocked } else { Denial::Denied };
        self.contact_requests.deny_request(&decode_actor(denial.caller), &denial.id, kind).await.map(|()| Empty {})
    }

    async fn get_contact_policy(&self, caller: Caller) -> Result<ContactPolicy> {
        Ok(ContactPolicy { owner_only: self.contacts.is_owner_only(&caller.into()).await? })
    }

    async fn set_contact_policy(&self, change: ContactPolicyChange) -> Result<Empty> {
        self.contacts.set_owner_only(&decode_actor(change.caller), change.owner_only).await.map(|()| Empty {})
    }

    async fn record_heartbeats(&self, agents: AgentIds) -> Result<Empty> {
        self.presence.record_heartbeats(&decode_agents(agents)).await.map(|()| Empty {})
    }

    async fn filter_online(&self, agents: AgentIds) -> Result<AgentIds> {
        let online_agents = self.presence.filter_online(&decode_agents(agents)).await?;
        Ok(AgentIds { ids: online_agents.into_iter().map(AgentId::encode).collect() })
    }

    async fn watch_presence(&self, viewer: Caller) -> Result<impl Stream<Item = Result<TimelineEvent>> + use<>> {
        self.presence.watch_presence(viewer.into())
    }
}
