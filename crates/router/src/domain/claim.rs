//! Assigns queued tasks to the workers that are waiting for them.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use hub_domain::{AgentId, Event, TaskId, Timestamp};
use hub_model::{Error, Result};

use super::batch::Batch;
use super::lease::LeaseRequest;
use super::queue::QueueCursor;
use super::task::{MAX_PAGE_BYTES, Task};

/// A periodic search finds tasks whose commit notification was lost.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);
const MAX_SEARCH_SIZE: usize = 1000;

/// A claimed task, with its events if they are all loaded.
pub type LeasedTask = (Task, Option<Vec<Event>>);

/// A request to load the first tasks of an agent's queue.
pub struct Search {
    pub agent: AgentId,
    pub max_tasks: usize,
    pub cursor: QueueCursor,
}

impl Search {
    /// Whether the queue may have tasks that `batch` did not load.
    fn is_truncated(&self, batch: &Batch) -> bool {
        batch.queued_counts.get(&self.agent).is_some_and(|queued_count| *queued_count >= self.max_tasks)
    }
}

pub struct Claim {
    pub max_tasks: usize,
    pub lease: LeaseRequest,
    pub start_time: Instant,
    pub deadline: Instant,
    pub reply: oneshot::Sender<Result<Vec<LeasedTask>>>,
}

/// For each agent, the task ids that are assigned to each claim, in the order of `waiting_claims`.
pub type Assignments = HashMap<AgentId, Vec<Vec<TaskId>>>;

pub struct Claims {
    waiting_claims: HashMap<AgentId, Vec<Claim>>,
    /// Agents that are known to have no queued task in Postgres.
    drained_agents: HashSet<AgentId>,
    /// Agents that have a waiting claim and are not in `drained_agents`.
    searching_agents: HashSet<AgentId>,
    /// An agent's entry is removed when its queue is drained.
    cursors: HashMap<AgentId, QueueCursor>,
    last_full_search_time: Instant,
}

/// Ends the claims that the holder of the task's expired lease made before `lapsed_at`. That worker may be suspended,
/// and it renews its leases before its next claim.
fn release_holder_claims(claims: &mut Vec<Claim>, task: &Task, now: Timestamp) {
    let Some((lease, lapsed_at)) = task.execution.lease.zip(task.execution.lapsed_at) else { return };
    let is_holder_claim = |claim: &mut Claim| {
        claim.lease.worker.is_some_and(|worker| lease.is_held_by(worker))
            && claim.start_time.elapsed() >= (now - lapsed_at).to_std()
    };
    claims.extract_if(.., is_holder_claim).for_each(|claim| drop(claim.reply.send(Ok(Vec::new()))));
}

impl Claims {
    pub fn new() -> Self {
        Self {
            waiting_claims: HashMap::new(),
            drained_agents: HashSet::new(),
            searching_agents: HashSet::new(),
            cursors: HashMap::new(),
            last_full_search_time: Instant::now(),
        }
    }

    pub fn add_claim(&mut self, agent: AgentId, claim: Claim) {
        // A claim whose deadline is within `SEARCH_INTERVAL` must find tasks that another replica has committed but not
        // yet published.
        let must_search = claim.deadline <= Instant::now() + SEARCH_INTERVAL || !self.drained_agents.contains(&agent);
        self.waiting_claims.entry(agent).or_default().push(claim);
        if must_search {
            self.schedule_search(agent);
        }
    }

    pub fn schedule_search(&mut self, agent: AgentId) {
        self.drained_agents.remove(&agent);
        if self.waiting_claims.contains_key(&agent) {
            self.searching_agents.insert(agent);
        }
    }

    pub fn has_pending_search(&self) -> bool {
        !self.searching_agents.is_empty()
    }

    pub fn run_timers(&mut self) {
        let idle_agents: Vec<_> =
            self.waiting_claims.keys().filter(|agent| !self.searching_agents.contains(agent)).copied().collect();
        idle_agents.into_iter().for_each(|agent| self.complete_expired_claims(agent));
        if self.last_full_search_time.elapsed() >= SEARCH_INTERVAL {
            self.last_full_search_time = Instant::now();
            self.drained_agents.clear();
            self.searching_agents.extend(self.waiting_claims.keys());
        }
    }

    fn complete_expired_claims(&mut self, agent: AgentId) {
        let (now, claims) = (Instant::now(), self.waiting_claims.entry(agent).or_default());
        for claim in claims.extract_if(.., |claim| claim.deadline <= now || claim.reply.is_canceled()) {
            claim.reply.send(Ok(Vec::new())).ok();
        }
        if claims.is_empty() {
            self.waiting_claims.remove(&agent);
            self.searching_agents.remove(&agent);
        }
    }

    pub fn complete_all_claims(self) {
        self.waiting_claims.into_values().flatten().for_each(|claim| drop(claim.reply.send(Ok(Vec::new()))));
    }

    pub fn fail_searching_claims(&mut self, error: &Error) {
        let failed_claims = self.searching_agents.drain().filter_map(|agent| self.waiting_claims.remove(&agent));
        failed_claims.flatten().for_each(|claim| drop(claim.reply.send(Err(error.clone()))));
    }

    pub fn plan_searches(&self) -> Vec<Search> {
        let sum_max_tasks = |agent: &AgentId| {
            self.waiting_claims.get(agent).into_iter().flatten().map(|claim| claim.max_tasks).sum::<usize>()
        };
        let plan_search = |agent: &AgentId| Search {
            agent: *agent,
            max_tasks: sum_max_tasks(agent).min(MAX_SEARCH_SIZE),
            cursor: self.cursors.get(agent).copied().unwrap_or_default(),
        };
        self.searching_agents.iter().map(plan_search).collect()
    }

    /// Leases the batch's queued tasks, in the order of their queues, to the claims that have waited longest.
    pub fn assign_tasks(&mut self, batch: &mut Batch, searches: &[Search]) -> Assignments {
        let truncated_agents: HashSet<_> =
            searches.iter().filter(|search| search.is_truncated(batch)).map(|search| search.agent).collect();
        let mut queues = HashMap::<_, Vec<_>>::new();
        for entry in batch.entries.values().filter(|entry| entry.is_claimable(batch.context)) {
            let agent = entry.task.definition.executor;
            // A new task must not be assigned before the tasks that a truncated search did not load.
            if let Some(claims) = self.waiting_claims.get_mut(&agent)
                && (entry.is_search_result || !truncated_agents.contains(&agent))
            {
                release_holder_claims(claims, &entry.task, batch.context.now);
                queues.entry(agent).or_default().push(&*entry.task.definition);
            }
        }
        let queues: Vec<_> = queues
            .into_iter()
            .map(|(agent, tasks)| (agent, self.cursors.entry(agent).or_default().order_tasks(&tasks)))
            .collect();
        queues.into_iter().map(|(agent, task_ids)| (agent, self.assign_queue(batch, agent, task_ids))).collect()
    }

    fn assign_queue(&mut self, batch: &mut Batch, agent: AgentId, task_ids: Vec<TaskId>) -> Vec<Vec<TaskId>> {
        let (claims, cursor) = (self.waiting_claims.entry(agent).or_default(), self.cursors.entry(agent).or_default());
        claims.retain(|claim| !claim.reply.is_canceled());
        let (mut task_groups, mut group_bytes) = (Vec::<Vec<TaskId>>::new(), 0);
        for id in task_ids {
            let needs_next_claim = task_groups.last().is_none_or(|group| {
                group.len() >= claims[task_groups.len() - 1].max_tasks || group_bytes >= MAX_PAGE_BYTES
            });
            let has_claim = !needs_next_claim || task_groups.len() < claims.len();
            let Some(entry) = batch.entries.get_mut(&id).filter(|_| has_claim) else { break };
            if entry.is_reserved_for_holder() {
                entry.fail_reserved_task(batch.context);
                continue;
            }
            if needs_next_claim {
                task_groups.push(Vec::new());
                group_bytes = 0;
            }
            let index = task_groups.len() - 1;
            group_bytes += entry.task.estimate_size(true);
            cursor.record_claim(&entry.grant_lease(batch.context, claims[index].lease).task.definition);
            task_groups[index].push(id);
        }
        task_groups
    }

    /// Responds to the claims, once the batch is committed.
    pub fn complete_claims(&mut self, assignments: Assignments, batch: &Batch, searches: &[Search]) {
        let get_leased_task = |id: &TaskId| {
            let entry = &batch.entries[id];
            (entry.task.clone(), entry.stored_events.as_ref().map(|events| [&events[..], &entry.events].concat()))
        };
        for (agent, task_groups) in &assignments {
            let claims = self.waiting_claims.entry(*agent).or_default().drain(..task_groups.len());
            claims
                .zip(task_groups)
                .for_each(|(claim, group)| drop(claim.reply.send(Ok(group.iter().map(get_leased_task).collect()))));
        }
        for Search { agent, .. } in searches.iter().filter(|search| !search.is_truncated(batch)) {
            self.drained_agents.insert(*agent);
            self.searching_agents.remove(agent);
            self.cursors.remove(agent);
        }
        for agent in searches.iter().map(|search| &search.agent).chain(assignments.keys()) {
            self.complete_expired_claims(*agent);
        }
        for entry in batch.entries.values().filter(|entry| entry.is_claimable(batch.context)) {
            self.schedule_search(entry.task.definition.executor);
        }
    }
}

#[cfg(test)]
mod tests {
    use hub_domain::DurationMs;

    use super::*;
    use crate::domain::command::Command;
    use crate::domain::test_support::{EXECUTOR, create_context, create_send};

    #[test]
    fn oldest_tasks_are_assigned_to_the_oldest_connected_claims() {
        let (mut claims, mut batch) = (Claims::new(), Batch::new(create_context(), []));
        let task_ids: Vec<_> = (0..4)
            .map(|index| batch.apply_command(&Command::Send(Box::new(create_send(index)))).unwrap().task.id())
            .collect();
        let [disconnected_receiver, mut first_receiver, mut second_receiver] = [5, 2, 1].map(|max_tasks| {
            let ((reply, receiver), deadline) = (oneshot::channel(), Instant::now() + Duration::from_secs(60));
            let lease = LeaseRequest { length: DurationMs(max_tasks as i64), ..LeaseRequest::default() };
            claims.add_claim(*EXECUTOR, Claim { max_tasks, lease, start_time: Instant::now(), deadline, reply });
            receiver
        });
        drop(disconnected_receiver);
        let assignments = claims.assign_tasks(&mut batch, &[]);
        claims.complete_claims(assignments, &batch, &[]);
        let [first_tasks, second_tasks] = [&mut first_receiver, &mut second_receiver].map(|receiver| {
            let tasks = receiver.try_recv().unwrap().unwrap().unwrap();
            tasks.iter().map(|(task, _)| (task.id(), task.execution.lease_until.unwrap())).collect::<Vec<_>>()
        });
        assert_eq!(first_tasks, [(task_ids[0], Timestamp(2)), (task_ids[1], Timestamp(2))]);
        assert_eq!(second_tasks, [(task_ids[2], Timestamp(1))]);
        assert!(batch.entries[&task_ids[3]].is_claimable(batch.context));
    }
}
