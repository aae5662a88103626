//! The `Router` gRPC service.

use std::sync::Arc;

use futures::{Stream, TryStreamExt};
use hub_domain::{EventSeq, FileId, LeaseId, TaskId, TenantId, Timestamp};
use hub_model::{Error, Result};
use hub_proto::convert::decode_principal;
use hub_proto::segment::split_messages;
use hub_proto::*;
use hub_runtime::Lifecycle;
use tonic::Streaming;
use uuid::Uuid;

use super::batch::BatchServer;
use super::convert::*;
use super::work;
use crate::domain::command::DeliveryCommand;
use crate::domain::task::Fingerprint;
use crate::domain::usage::TopOrder;
use crate::service::channel::ChannelService;
use crate::service::file::{self, FileService};
use crate::service::inbox::InboxService;
use crate::service::maintenance::Maintenance;
use crate::service::query::QueryService;
use crate::service::send::SendService;
use crate::service::subscription::SubscriptionService;
use crate::service::timeline::TimelineService;
use crate::service::usage::UsageService;
use crate::service::webhook::config::WebhookService;
use crate::service::work::WorkService;
use crate::transport::usage::{encode_queue, encode_top_row, encode_traffic_row};

pub struct GrpcService {
    pub lifecycle: Lifecycle,
    pub channels: ChannelService,
    pub files: FileService,
    pub inboxes: InboxService,
    pub maintenance: Maintenance,
    pub queries: Arc<QueryService>,
    pub sends: Arc<SendService>,
    pub batches: Arc<BatchServer>,
    pub subscriptions: SubscriptionService,
    pub timeline: TimelineService,
    pub usage: UsageService,
    pub webhooks: WebhookService,
    pub work: Arc<WorkService>,
}

hub_runtime::implement_rpcs!(router_server::Router, GrpcService, {
    get_task(TaskRequest) -> TaskView;
    cancel_task(TaskRequest) -> TaskView;
    get_tree(TaskRequest) -> TaskTree;
    list_tasks(ListTasksRequest) -> TaskPage;
    record_delivery(DeliveryReport) -> Empty;
    record_availability(GatewayReport) -> Empty;
    work(WorkRequest) -> WorkResponse;
    read_inbox(InboxRequest) -> InboxPage;
    create_channel(ChannelRequest) -> Channel;
    get_channel(ChannelRequest) -> Channel;
    list_channels(ListRequest) -> Channels;
    add_member(ChannelRequest) -> Channel;
    remove_member(ChannelRequest) -> Channel;
    set_push(PushRequest) -> PushConfigs;
    list_push(PushRequest) -> PushConfigs;
    delete_push(PushRequest) -> Empty;
    attach(AttachRequest) -> Empty;
    find_file(FileQuery) -> FileLink;
    filter_linked_files(FileIds) -> FileIds;
    record_file_usage(FileUsages) -> Empty;
    get_message_bytes(TenantRequest) -> ByteCount;
    get_limit_usage(TenantRequest) -> LimitUsages;
    get_traffic(TrafficRequest) -> Traffic;
    get_queue(QueueRequest) -> Queue;
    list_top(TopRequest) -> Top;
    find_task_summaries(SummaryRequest) -> TaskSummaries;
    cancel_queue(CancelQueueRequest) -> CanceledCount;
} streams {
    follow_turn as FollowTurnStream(TaskPosition) -> Segment;
    subscribe as SubscribeStream(TaskRequest) -> Segment;
    follow_inbox as FollowInboxStream(InboxRequest) -> Segment;
    watch_tasks as WatchTasksStream(Caller) -> TimelineEvent;
} finite_streams {
    serve_batch as ServeBatchStream(Streaming<BatchMessage>) -> BatchResponse;
});

impl GrpcService {
    fn serve_batch(&self, messages: Streaming<BatchMessage>) -> impl Stream<Item = BatchResponse> + use<> {
        self.batches.clone().serve_batch(messages)
    }

    async fn follow_turn(&self, position: TaskPosition) -> Result<impl Stream<Item = Result<Segment>> + use<>> {
        let (viewer, id) = (decode_principal(position.caller), parse_task_id(&position.id)?);
        Ok(split_messages(
            self.subscriptions.follow_turn(viewer, id, EventSeq(position.seq)).await?.map_ok(Frame::from),
        ))
    }

    async fn record_delivery(
        &self,
        DeliveryReport { task_id, fingerprint, is_follow_up, is_delivered }: DeliveryReport,
    ) -> Result<Empty> {
        let fingerprint =
            Fingerprint(Uuid::from_slice(&fingerprint).map_err(|error| Error::invalid("fingerprint", error))?);
        let delivery = DeliveryCommand { task: parse_task_id(&task_id)?, fingerprint, is_follow_up, is_delivered };
        self.sends.record_delivery(delivery).await.map(|()| Empty {})
    }

    async fn record_availability(&self, report: GatewayReport) -> Result<Empty> {
        let counts = report.throttle_counts.into_iter().map(|count| ((count.tenant, count.agent_name), count.count));
        self.maintenance.record_gateway_report(counts).await.map(|()| Empty {})
    }

    async fn subscribe(&self, request: TaskRequest) -> Result<impl Stream<Item = Result<Segment>> + use<>> {
        Ok(split_messages(
            self.subscriptions.subscribe_to_task(decode_task_request(request).0).await?.map_ok(Frame::from),
        ))
    }

    async fn get_task(&self, request: TaskRequest) -> Result<TaskView> {
        let (selector, detail) = decode_task_request(request);
        self.queries.get_task(&selector, detail).await.map(TaskView::from)
    }

    async fn cancel_task(&self, request: TaskRequest) -> Result<TaskView> {
        self.sends.cancel_task(&decode_task_request(request).0).await.map(TaskView::from)
    }

    async fn get_tree(&self, request: TaskRequest) -> Result<TaskTree> {
        let tree = self.queries.get_tree(&decode_task_request(request).0).await?;
        Ok(TaskTree { json: hub_model::json::write_bytes(&tree).into() })
    }

    async fn list_tasks(&self, request: ListTasksRequest) -> Result<TaskPage> {
        let (page, total) = self.queries.list_tasks(decode_list_request(request)).await?;
        let (items, next_cursor) = page.into_parts(TaskView::from);
        Ok(TaskPage { items, next_cursor, total })
    }

    async fn work(&self, request: WorkRequest) -> Result<WorkResponse> {
        work::serve_request(&self.work, request).await
    }

    async fn read_inbox(&self, request: InboxRequest) -> Result<InboxPage> {
        self.inboxes.read_inbox(decode_inbox_request(request)).await.map(encode_inbox_page)
    }

    async fn follow_inbox(&self, request: InboxRequest) -> Result<impl Stream<Item = Result<Segment>> + use<>> {
        Ok(split_messages(self.inboxes.follow_inbox(decode_inbox_request(request)).await?.map_ok(encode_inbox_page)))
    }

    async fn watch_tasks(&self, viewer: Caller) -> Result<impl Stream<Item = Result<TimelineEvent>> + use<>> {
        self.timeline.watch_tasks(viewer.into())
    }

    async fn create_channel(&self, request: ChannelRequest) -> Result<Channel> {
        Ok(self
            .channels
            .create_channel(&decode_principal(request.caller), &request.id)
            .await?
            .map(encode_channel)
            .unwrap_or_default())
    }

    async fn get_channel(&self, request: ChannelRequest) -> Result<Channel> {
        self.channels.find_channel(&decode_principal(request.caller), &request.id).await.map(encode_channel)
    }

    async fn list_channels(&self, request: ListRequest) -> Result<Channels> {
        let (viewer, page) = request.into_parts();
        let (items, next_cursor) = self.channels.list_channels(&viewer, &page).await?.into_parts(encode_channel);
        Ok(Channels { items, next_cursor })
    }

    async fn add_member(&self, ChannelRequest { caller, id, agent_id, name }: ChannelRequest) -> Result<Channel> {
        Ok(self
            .channels
            .add_member(&decode_principal(caller), &id, &agent_id, &name)
            .await?
            .map(encode_channel)
            .unwrap_or_default())
    }

    async fn remove_member(&self, ChannelRequest { caller, id, agent_id, .. }: ChannelRequest) -> Result<Channel> {
        Ok(self
            .channels
            .remove_member(&decode_principal(caller), &id, &agent_id)
            .await?
            .map(encode_channel)
            .unwrap_or_default())
    }

    async fn set_push(&self, request: PushRequest) -> Result<PushConfigs> {
        let (selector, config) = decode_push_request(request);
        self.webhooks.set_webhook(&selector, &config).await.map(encode_webhooks)
    }

    async fn list_push(&self, request: PushRequest) -> Result<PushConfigs> {
        let (selector, config) = decode_push_request(request);
        self.webhooks.list_webhooks(&selector, &config.id).await.map(encode_webhooks)
    }

    async fn delete_push(&self, request: PushRequest) -> Result<Empty> {
        let (selector, config) = decode_push_request(request);
        self.webhooks.delete_webhook(&selector, &config.id).await.map(|()| Empty {})
    }

    async fn attach(&self, AttachRequest { caller, task_id, lease, file, artifact }: AttachRequest) -> Result<Empty> {
        let (principal, task, lease) = (decode_principal(caller), TaskId::parse(&task_id), LeaseId::parse(&lease));
        let request =
            file::AttachRequest { principal, task, lease, file: file.map(decode_file).transpose()?, artifact };
        self.files.attach_file(request).await.map(|()| Empty {})
    }

    async fn find_file(&self, query: FileQuery) -> Result<FileLink> {
        let (viewer, id) = (decode_principal(query.caller), FileId::parse(&query.id));
        let link = match query.task_id.is_empty() {
            true => self.files.find_file(&viewer, id).await?,
            false => self.files.find_file_in_task(&viewer, TaskId::parse(&query.task_id), id, &query.name).await?,
        };
        Ok(FileLink { id: link.id.format_id(), name: link.name })
    }

    async fn record_file_usage(&self, request: FileUsages) -> Result<Empty> {
        let totals = request.bytes_by_tenant.into_iter().collect();
        self.usage.store_file_totals(Timestamp(request.read_at), totals).await.map(|()| Empty {})
    }

    async fn get_message_bytes(&self, request: TenantRequest) -> Result<ByteCount> {
        Ok(ByteCount { bytes: self.usage.load_message_bytes(TenantId::decode(request.tenant)).await? })
    }

    async fn get_limit_usage(&self, request: TenantRequest) -> Result<LimitUsages> {
        self.usage.load_limit_usage(request.authorize_tenant()?).await.map(LimitUsages::from_iter)
    }

    async fn get_traffic(&self, request: TrafficRequest) -> Result<Traffic> {
        let dimensions =
            self.usage.load_traffic(request.tenant.unwrap_or_default().authorize_tenant()?, request.day_count).await?;
        let [days, agents, contacts] = dimensions.map(|rows| rows.into_iter().map(encode_traffic_row).collect());
        Ok(Traffic { days, agents, contacts })
    }

    async fn get_queue(&self, request: QueueRequest) -> Result<Queue> {
        self.usage.load_queue_depth(&decode_principal(request.caller), &request.agent_id).await.map(encode_queue)
    }

    async fn list_top(&self, request: TopRequest) -> Result<Top> {
        let lists = self
            .usage
            .list_top(&decode_principal(request.caller), TopOrder::parse(&request.sort)?, request.limit)
            .await?;
        let [tenants, agents] = lists.map(|rows| rows.into_iter().map(encode_top_row).collect());
        Ok(Top { tenants, agents })
    }

    async fn find_task_summaries(&self, request: SummaryRequest) -> Result<TaskSummaries> {
        let summaries =
            self.usage.find_summaries(&decode_principal(request.caller), &request.task_id, &request.trace_id).await?;
        Ok(TaskSummaries { json: hub_model::json::write_bytes(&summaries).into() })
    }

    async fn cancel_queue(&self, request: CancelQueueRequest) -> Result<CanceledCount> {
        let tenant_request = request.tenant.unwrap_or_default();
        decode_principal(tenant_request.caller.clone()).require_admin()?;
        let count =
            self.usage.cancel_queue(tenant_request.authorize_tenant()?, request.is_received, &request.agent_id).await?;
        Ok(CanceledCount { count })
    }

    async fn filter_linked_files(&self, files: FileIds) -> Result<FileIds> {
        let ids: Vec<_> = files.ids.iter().filter_map(|id| FileId::parse(id)).collect();
        Ok(FileIds { ids: self.files.filter_linked_files(&ids).await?.into_iter().map(FileId::format_id).collect() })
    }
}
