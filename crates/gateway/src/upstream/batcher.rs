//! Combines concurrent requests to the router into one `ServeBatch` call. There is no timer, so a single request is
//! dispatched immediately.

use std::any::Any;
use std::sync::Arc;

use futures::stream::FuturesUnordered;
use futures::{Stream, StreamExt};
use hub_model::{Error, Reason, Result, json};
use hub_proto::batch_request::Kind;
use hub_proto::batch_response::Output;
use hub_proto::router_client::RouterClient;
use hub_proto::{BatchMessage, BatchRequest, BatchResponse};
use hub_runtime::rpc::Transport;
use hub_runtime::supervision::supervise_task;
use hub_runtime::telemetry::spans;
use tokio::sync::{mpsc, oneshot};

const MAX_BATCH_SIZE: usize = 64;
const RESET_DELAY: std::time::Duration = std::time::Duration::from_millis(100);
const MAX_QUEUE_LENGTH: usize = 1 << 16;
/// A larger request is sent in a separate call, so that its transfer does not delay other requests.
const MAX_BATCHED_REQUEST_BYTES: usize = 32 << 10;

/// A capacity permit. This module only drops it.
type ErasedPermit = Arc<dyn Any + Send + Sync>;
/// `None` follows the last output. The router bounds the number of outputs of each request.
/// Outputs are boxed, because a channel allocates 32 slots at a time.
type OutputSender = mpsc::UnboundedSender<Box<Result<Option<Output>>>>;

pub struct OutputReceiver(mpsc::UnboundedReceiver<Box<Result<Option<Output>>>>);

struct QueuedRequest {
    request: Kind,
    sender: OutputSender,
    permit: Option<ErasedPermit>,
}

pub struct Batcher {
    queue: mpsc::Sender<QueuedRequest>,
    large_request_router: RouterClient<Transport>,
}

impl OutputReceiver {
    /// Returns `None` after the request's last output.
    pub async fn receive_output(&mut self) -> Result<Option<Output>> {
        let create_error = || Reason::Unavailable.with_message("the router's batch ended without a response");
        *self.0.recv().await.ok_or_else(create_error)?
    }
}

impl Batcher {
    pub fn start(router: RouterClient<Transport>, large_request_router: RouterClient<Transport>) -> Self {
        let (queue, receiver) = mpsc::channel(MAX_QUEUE_LENGTH);
        let batch_loop = collect_batches(receiver, move |batch| dispatch_batch(router.clone(), batch));
        // The loop returns only when the batcher is dropped.
        tokio::spawn(supervise_task("request batcher", || true, batch_loop));
        Self { queue, large_request_router }
    }

    /// Holds `permit` until the request's last output, even if the caller disconnects.
    pub fn submit_request(&self, request: Kind, permit: Option<ErasedPermit>) -> OutputReceiver {
        let (sender, receiver) = mpsc::unbounded_channel();
        let queued_request = QueuedRequest { request, sender, permit };
        if queued_request.request.encoded_len() > MAX_BATCHED_REQUEST_BYTES {
            tokio::spawn(dispatch_batch(self.large_request_router.clone(), vec![queued_request]));
        } else {
            // If the queue is full, the sender is dropped and the receiver returns `Unavailable`.
            self.queue.try_send(queued_request).ok();
        }
        OutputReceiver(receiver)
    }
}

/// Returns false if a request without a trace context field needs a unary call, so that its trace has its queries.
pub fn is_batchable() -> bool {
    !spans::is_sampled()
}

/// Batches are dispatched concurrently, so that a slow batch does not block others.
async fn collect_batches<T, F>(mut receiver: mpsc::Receiver<T>, dispatch_batch: impl Fn(Vec<T>) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    while let Some(first_item) = receiver.recv().await {
        // The multi-threaded runtime schedules this task next, before the requests that arrived with `first_item`.
        tokio::task::yield_now().await;
        let remaining_items = std::iter::from_fn(|| receiver.try_recv().ok());
        tokio::spawn(dispatch_batch(std::iter::once(first_item).chain(remaining_items).take(MAX_BATCH_SIZE).collect()));
    }
}

/// Returns a message for each claim whose executor disconnects, so that the router leases it no task. Dropping a
/// claim's guard ends its watch.
fn watch_claims(
    batch: &[QueuedRequest],
) -> (Vec<Option<oneshot::Sender<()>>>, impl Stream<Item = BatchMessage> + use<>) {
    let watches = FuturesUnordered::new();
    let create_guard = |(queued_request, abandoned_position): (&QueuedRequest, u32)| {
        matches!(&queued_request.request, Kind::Work(work) if work.max > 0).then(|| {
            let ((guard, completion), sender) = (oneshot::channel(), queued_request.sender.clone());
            watches.push(async move {
                tokio::select! {
                    biased;
                    _ = completion => None,
                    () = sender.closed() => Some(BatchMessage { requests: Vec::new(), abandoned_position }),
                }
            });
            guard
        })
    };
    let guards = batch.iter().zip(0..).map(create_guard).collect();
    (guards, watches.filter_map(std::future::ready))
}

async fn dispatch_batch(mut router: RouterClient<Transport>, batch: Vec<QueuedRequest>) {
    let (mut claim_guards, disconnects) = watch_claims(&batch);
    let (requests, senders, mut permits): (Vec<_>, Vec<_>, Vec<_>) = batch
        .into_iter()
        .map(|QueuedRequest { request, sender, permit }| (BatchRequest { kind: Some(request) }, sender, permit))
        .collect();
    let messages = futures::stream::iter([BatchMessage { requests, abandoned_position: 0 }]).chain(disconnects);
    let forward_outputs = async {
        let mut responses = router.serve_batch(messages).await?.into_inner();
        while let Some(BatchResponse { position, output, is_last }) = responses.message().await? {
            let index = position as usize;
            if is_last {
                (permits[index], claim_guards[index]) = (None, None);
            }
            let result = match output {
                Some(Output::Error(error)) => Some(Err(json::read_bytes(&error)?)),
                output => output.map(Some).map(Ok),
            };
            result
                .into_iter()
                .chain(is_last.then_some(Ok(None)))
                .for_each(|result| drop(senders[index].send(Box::new(result))));
        }
        Ok::<_, Error>(())
    };
    let all_disconnected = async {
        for sender in &senders {
            sender.closed().await;
        }
        // The call normally completes within `RESET_DELAY`. Dropping it earlier would reset its stream, and HTTP/2
        // limits the number of resets.
        tokio::time::sleep(RESET_DELAY).await;
    };
    tokio::select! {
        biased;
        result = forward_outputs => if let Err(error) = result {
            senders.iter().for_each(|sender| drop(sender.send(Box::new(Err(error.clone())))));
        },
        () = all_disconnected => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn batch_size_is_bounded_and_a_pending_batch_does_not_block_the_next_batch() {
        let ((queue, receiver), (batch_sender, mut batches)) = (mpsc::channel(100), mpsc::unbounded_channel());
        (0..=MAX_BATCH_SIZE).for_each(|item| queue.try_send(item).unwrap());
        tokio::spawn(collect_batches(receiver, move |batch| {
            batch_sender.send(batch).unwrap();
            std::future::pending()
        }));
        assert_eq!(batches.recv().await.unwrap(), Vec::from_iter(0..MAX_BATCH_SIZE));
        assert_eq!(batches.recv().await.unwrap(), [MAX_BATCH_SIZE]);
    }

    #[tokio::test]
    async fn only_a_pending_claim_reports_its_disconnect() {
        let create_request = |max| {
            let request = Kind::Work(hub_proto::WorkRequest { max, ..Default::default() });
            QueuedRequest { request, sender: mpsc::unbounded_channel().0, permit: None }
        };
        let (mut guards, disconnects) = watch_claims(&[0, 1, 1].map(create_request));
        guards[1] = None;
        assert_eq!(disconnects.map(|message| message.abandoned_position).collect::<Vec<_>>().await, [2]);
    }
}
