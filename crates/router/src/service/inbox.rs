//! Reads an agent's inbox. Items come from Postgres, or from the writer that has just committed them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use futures::Stream;
use hub_domain::{AgentId, DurationMs, InboxSeq, Principal};
use hub_model::{Error, Result};
use hub_runtime::Lifecycle;
use hub_runtime::unsent::hold_until_sent;
use hub_stores::count_fitting_rows;
use tokio::sync::broadcast::error::TryRecvError;
use tokio::sync::{broadcast, watch};

use super::fanout::{CommittedItems, Fanout, InboxHeads};
use crate::domain::access::Readable;
use crate::domain::inbox::{CommittedInboxItem, InboxItem, InboxPage, ItemKind};
use crate::domain::task::{Detail, MAX_PAGE_BYTES, Task};
use crate::service::content_reader::ContentReader;
use crate::service::fanout::stagger_delivery;
use crate::store::counter;
use crate::store::event::ViewRequest;
use crate::store::inbox::{self, ItemRange};

/// An item contains its task's current state, so an item older than this is read from Postgres.
const MAX_ITEM_AGE: Duration = Duration::from_millis(20);

/// The earlier items of a task above this size are truncated, so that the size of an inbox is linear in that of its
/// tasks.
const MAX_REPEATED_TASK_BYTES: usize = 16 << 10;
/// The number of items of open tasks that one query finds. Its cost does not depend on this number.
const MAX_OPEN_SEQS: i64 = 16_384;
/// A filtered page that skips more sequence numbers than this may have crossed the floor that a restore has set.
const MAX_FILTERED_SEQS: i64 = 1000;
const MIN_PAGE_BYTES: usize = 64 << 10;

pub struct InboxService {
    pub content_reader: Arc<ContentReader>,
    pub fanout: Arc<Fanout>,
    pub lifecycle: Lifecycle,
}

pub struct InboxRequest {
    pub principal: Principal,
    pub agent_name: String,
    pub after_seq: Option<InboxSeq>,
    pub limit: i64,
    pub wait_timeout: DurationMs,
    pub kinds: Vec<ItemKind>,
    pub history_length: Option<u32>,
}

struct InboxReader {
    content_reader: Arc<ContentReader>,
    fanout: Arc<Fanout>,
    history_length: Option<u32>,
    viewer: Principal,
    agent: AgentId,
    kinds: Vec<ItemKind>,
    limit: i64,
    heads: watch::Receiver<InboxHeads>,
    cursor: InboxSeq,
    /// Every item up to this sequence number is committed.
    head: InboxSeq,
}

impl InboxReader {
    fn get_unread_range(&self, limit: i64) -> ItemRange<'_> {
        ItemRange { agent: self.agent, after_seq: self.cursor, head: self.head, kinds: &self.kinds, limit }
    }

    async fn stagger_delivery(&self, needs_query: bool) {
        stagger_delivery(self.fanout.count_inbox_readers(self.agent), needs_query).await;
    }

    /// Returns the next items, each with its task and the detail of its snapshot.
    async fn list_entries(&self, open_seqs: Option<&[InboxSeq]>) -> Result<Vec<(InboxItem, Readable, Detail)>> {
        let (db, range) = (&self.content_reader.db, self.get_unread_range(self.limit));
        let rows = inbox::list_items(db, &range, open_seqs).await?;
        let large_tasks = rows.iter().filter(|(_, task)| task.estimate_size(true) > MAX_REPEATED_TASK_BYTES);
        let last_seqs =
            inbox::find_last_seqs(db, &range, &Vec::from_iter(large_tasks.map(|(_, task)| task.id()))).await?;
        let create_entry = |(item, task): (InboxItem, Task)| {
            let is_superseded = last_seqs.get(&task.id()).is_some_and(|last_seq| *last_seq > item.seq);
            let is_progress = item.kind == ItemKind::TaskUpdate && !item.state.ends_turn();
            let detail = match is_superseded {
                true => Detail {
                    history_length: self.history_length.into_iter().chain([1]).min(),
                    has_artifacts: false,
                    progress_count: 0,
                },
                false => Detail { history_length: self.history_length, has_artifacts: !is_progress, progress_count: 0 },
            };
            Ok((InboxItem { is_superseded, ..item }, Readable::authorize_permanent(&self.viewer, task)?, detail))
        };
        rows.into_iter().map(create_entry).collect()
    }

    /// If `open_seqs` is set, the page has only those items, and ends at the last of them.
    async fn load_page(&mut self, open_seqs: Option<&[InboxSeq]>) -> Result<InboxPage> {
        let after_seq = self.cursor;
        if after_seq == self.head {
            return Ok(InboxPage { cursor: after_seq, ..InboxPage::default() });
        }
        let mut entries = self.list_entries(open_seqs).await?;
        let row_count = entries.len();
        // Items with the same snapshot share one view.
        let (mut requests, mut view_indexes, mut byte_count) = (Vec::new(), HashMap::new(), 0);
        let fitting_count = entries
            .iter()
            .take_while(|(_, task, detail)| {
                let Entry::Vacant(entry) = view_indexes.entry((task.id(), *detail)) else { return true };
                let total_bytes = byte_count + task.estimate_size(detail.has_artifacts);
                let is_within_page_limit = requests.is_empty() || total_bytes <= MAX_PAGE_BYTES;
                if is_within_page_limit {
                    entry.insert(requests.len());
                    requests.push(ViewRequest { viewer: &self.viewer, task, detail: *detail });
                    byte_count = total_bytes;
                }
                is_within_page_limit
            })
            .count();
        let permit = self.content_reader.reserve_unsent_bytes(byte_count).await?;
        let views = self.content_reader.load_views(&requests).await?;
        entries.truncate(fitting_count);
        let get_view = |(_, task, detail): &(_, Readable, Detail)| &views[view_indexes[&(task.id(), *detail)]];
        // A view that several items repeat must not make the page much larger than its permit.
        let max_bytes = (byte_count + byte_count / 2).max(MIN_PAGE_BYTES);
        entries.truncate(count_fitting_rows(max_bytes, entries.iter().map(|entry| get_view(entry).estimate_size())));
        let items: Vec<_> = entries.iter().map(|entry| (entry.0, get_view(entry).clone())).collect();
        let is_partial = items.len() < row_count || row_count as i64 == self.limit;
        let end_seq = open_seqs.and_then(<[_]>::last).copied().unwrap_or(self.head);
        self.cursor = items.last().filter(|_| is_partial).map_or(end_seq, |(item, _)| item.seq);
        let is_unfiltered = self.kinds.len() >= ItemKind::ALL.len() && open_seqs.is_none();
        let skipped_count = self.cursor.0 - after_seq.0 - items.len() as i64;
        let has_gap = match is_unfiltered {
            true => skipped_count > 0,
            false => {
                open_seqs.is_none()
                    && skipped_count > MAX_FILTERED_SEQS
                    && (after_seq.next()..=self.cursor)
                        .contains(&counter::load_inbox_floor(&self.content_reader.db).await?)
            }
        };
        hold_until_sent(permit);
        Ok(InboxPage { has_gap, cursor: self.cursor, items })
    }

    /// Returns the committed items that directly follow the cursor.
    fn take_committed_items(&mut self, receiver: &mut broadcast::Receiver<CommittedItems>) -> Result<InboxPage> {
        let mut items = Vec::new();
        loop {
            let committed_items = match receiver.try_recv() {
                Ok((commit_time, committed_items)) if commit_time.elapsed() < MAX_ITEM_AGE => committed_items,
                Ok(_) | Err(TryRecvError::Lagged(_)) => continue,
                Err(_) => return Ok(InboxPage { items, cursor: self.cursor, has_gap: false }),
            };
            for CommittedInboxItem { item, task, events } in committed_items.iter() {
                if item.seq == self.cursor.next() {
                    (self.cursor, self.head) = (item.seq, self.head.max(item.seq));
                    if self.kinds.contains(&item.kind) {
                        let task = Readable::authorize_permanent(&self.viewer, task.clone())?;
                        items.push((*item, task.to_view(&self.viewer, events.clone(), self.history_length)));
                    }
                }
            }
        }
    }

    /// Returns once there may be an item after the cursor.
    async fn wait_for_items(&mut self) {
        let get_newest_head = |heads: &InboxHeads| self.kinds.iter().map(|kind| heads[*kind as usize]).max();
        if self.cursor == self.head
            && let Ok(heads) = self.heads.wait_for(|heads| get_newest_head(heads) > Some(self.cursor)).await
        {
            self.head = get_newest_head(&heads).unwrap_or(self.head);
        }
    }
}

impl InboxService {
    async fn open_reader(&self, request: InboxRequest) -> Result<InboxReader> {
        let agent = request.principal.require_agent()?;
        if !agent.name.eq_ignore_ascii_case(&request.agent_name) {
            return Err(Error::not_authorized().with_hint("An inbox is read with that agent's own token."));
        }
        let (agent, cursor) = (agent.id, request.after_seq.unwrap_or_default());
        let heads = self.fanout.watch_inbox_heads(agent);
        let head = counter::load_inbox_heads(&self.content_reader.db, &[agent])
            .await?
            .pop()
            .map_or(InboxSeq(0), |(_, head)| head);
        if !(InboxSeq(0)..=head).contains(&cursor) {
            let error = Error::invalid("after", format!("must be from 0 to the end of the inbox, which is {}", head.0));
            return Err(error.with_hint("If this cursor is from another hub, read again from 0."));
        }
        let InboxRequest { principal: viewer, kinds, limit, history_length, .. } = request;
        Ok(InboxReader {
            content_reader: self.content_reader.clone(),
            fanout: self.fanout.clone(),
            history_length,
            viewer,
            agent,
            kinds,
            limit,
            heads,
            cursor,
            head,
        })
    }

    pub async fn read_inbox(&self, request: InboxRequest) -> Result<InboxPage> {
        let deadline = tokio::time::Instant::now() + request.wait_timeout.to_std();
        let mut reader = self.open_reader(request).await?;
        loop {
            let page = reader.load_page(None).await?;
            if !page.items.is_empty() || page.has_gap {
                return Ok(page);
            }
            tokio::select! {
                () = reader.wait_for_items() => reader.stagger_delivery(true).await,
                () = tokio::time::sleep_until(deadline) => return Ok(page),
                () = self.lifecycle.wait_for_shutdown() => return Ok(page),
            }
        }
    }

    /// If `request.after_seq` is `None`, the stream begins with the items of the open tasks.
    pub async fn follow_inbox(&self, request: InboxRequest) -> Result<impl Stream<Item = Result<InboxPage>> + use<>> {
        let replays_open_tasks = request.after_seq.is_none();
        let mut reader = self.open_reader(request).await?;
        let mut receiver =
            reader.kinds.contains(&ItemKind::TaskNew).then(|| self.fanout.subscribe_to_items(reader.agent));
        Ok(async_stream::try_stream! {
            while replays_open_tasks && reader.cursor < reader.head {
                let seqs =
                    Box::pin(inbox::list_open_seqs(&reader.content_reader.db, &reader.get_unread_range(MAX_OPEN_SEQS)))
                        .await?;
                while let unread_seqs @ [_, ..] = &seqs[seqs.partition_point(|seq| *seq <= reader.cursor)..] {
                    let page_seqs = &unread_seqs[..unread_seqs.len().min(reader.limit as usize)];
                    yield Box::pin(reader.load_page(Some(page_seqs))).await?;
                }
                if (seqs.len() as i64) < MAX_OPEN_SEQS {
                    reader.cursor = reader.head;
                }
            }
            loop {
                let is_backlog = reader.cursor < reader.head;
                reader.wait_for_items().await;
                let page = receiver.as_mut().map(|receiver| reader.take_committed_items(receiver)).transpose()?.unwrap_or_default();
                if !is_backlog {
                    reader.stagger_delivery(page.items.is_empty()).await;
                }
                if page.items.is_empty() {
                    yield Box::pin(reader.load_page(None)).await?;
                } else {
                    let byte_count = page.items.iter().map(|(_, view)| view.estimate_size()).sum();
                    hold_until_sent(reader.content_reader.reserve_unsent_bytes(byte_count).await?);
                    yield page;
                }
            }
        })
    }
}
