//! Serves many callers' sends, work requests and reads in one call.
//!
//! A batch cannot detect that the caller of a send has disconnected or reads slowly. A send therefore continues on its
//! own stream after `MAX_SEND_DURATION` or `MAX_STREAMED_BYTES`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::abortable;
use futures::stream::{Fuse, FuturesUnordered};
use futures::{FutureExt, Stream, StreamExt};
use hub_model::{Error, Result, State, json};
use hub_proto::batch_request::Kind;
use hub_proto::batch_response::Output;
use hub_proto::{BatchMessage, BatchResponse, Frame, SendRequest, TaskRequest, WorkRequest};
use hub_runtime::Lifecycle;
use hub_runtime::fair_share::{ShareKey, SharePermit, run_as_tenant};
use hub_runtime::rpc::observe_call;
use hub_runtime::telemetry::spans::TraceHeaders;
use hub_runtime::unsent::hold_until_sent;
use prost::Message;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::Streaming;

use super::convert::{decode_send, decode_task_request};
use super::work;
use crate::service::query::QueryService;
use crate::service::send::SendService;
use crate::service::subscription::EventReader;
use crate::service::work::WorkService;

const MAX_SEND_DURATION: Duration = Duration::from_secs(5);
const MAX_STREAMED_BYTES: usize = 16 << 10;

pub struct BatchServer {
    pub sends: Arc<SendService>,
    pub work: Arc<WorkService>,
    pub queries: Arc<QueryService>,
    pub lifecycle: Lifecycle,
}

struct Batch {
    server: Arc<BatchServer>,
    responses: mpsc::UnboundedSender<(BatchResponse, Option<SharePermit>)>,
    send_timeout: CancellationToken,
}

fn get_tenant(caller: &Option<hub_proto::Caller>) -> Option<ShareKey> {
    caller.as_ref().map(|caller| caller.tenant)
}

impl BatchServer {
    /// Runs the requests in a spawned task, so that requests and disconnects are handled while a large response is
    /// written.
    pub fn serve_batch(
        self: Arc<Self>,
        messages: Streaming<BatchMessage>,
    ) -> impl Stream<Item = BatchResponse> + use<> {
        let (responses, mut receiver) = mpsc::unbounded_channel();
        let batch = Batch { server: self, responses, send_timeout: CancellationToken::new() };
        let handle = AbortOnDropHandle::new(tokio::spawn(batch.run_requests(messages.fuse())));
        futures::stream::poll_fn(move |context| {
            let _handle = &handle;
            let (response, permit) = std::task::ready!(receiver.poll_recv(context)).unzip();
            hold_until_sent(permit.flatten());
            std::task::Poll::Ready(response)
        })
    }
}

impl Batch {
    /// During shutdown, each request still gets its response, because the writer drains its queue.
    async fn run_requests(self, mut messages: Fuse<Streaming<BatchMessage>>) {
        let Some(Ok(BatchMessage { requests, .. })) = messages.next().await else { return };
        let (mut pending_requests, mut abort_handles, mut reads) =
            (FuturesUnordered::new(), HashMap::new(), Vec::new());
        for (request, position) in requests.into_iter().zip(0..) {
            match request.kind {
                Some(Kind::Send(send)) => pending_requests
                    .push(run_as_tenant(get_tenant(&send.caller), self.serve_send(position, send)).boxed()),
                Some(Kind::Work(work)) => {
                    let (future, handle) =
                        abortable(run_as_tenant(get_tenant(&work.caller), self.serve_work(position, work)));
                    abort_handles.insert(position, handle);
                    pending_requests.push(future.map(drop).boxed());
                }
                Some(Kind::Read(read)) => reads.push((position, read)),
                None => {}
            }
        }
        if !reads.is_empty() {
            // The reads share their queries, which use a tenant's share only if no other tenant depends on them.
            let tenant = get_tenant(&reads[0].1.caller)
                .filter(|tenant| reads.iter().all(|(_, read)| get_tenant(&read.caller) == Some(*tenant)));
            pending_requests.push(run_as_tenant(tenant, self.serve_reads(reads)).boxed());
        }
        let wait_for_shutdown = || self.server.lifecycle.wait_for_shutdown();
        let mut timer = std::pin::pin!(tokio::time::timeout(MAX_SEND_DURATION, wait_for_shutdown()));
        while !pending_requests.is_empty() {
            tokio::select! {
                biased;
                Some(Ok(message)) = messages.next() => {
                    abort_handles.get(&message.abandoned_position).inspect(|handle| handle.abort());
                }
                _ = pending_requests.next() => {}
                _ = &mut timer, if !self.send_timeout.is_cancelled() => self.send_timeout.cancel(),
            }
        }
        // Returning before `messages` ends would reset the stream, and HTTP/2 closes a connection after too many frames
        // on reset streams.
        messages.take_until(wait_for_shutdown()).count().await;
    }

    fn send_response(&self, position: u32, result: Result<Option<Output>>, is_last: bool) {
        let output = result.unwrap_or_else(|error| Some(Output::Error(json::write_bytes(&error).into())));
        self.responses.send((BatchResponse { position, output, is_last }, None)).ok();
    }

    async fn serve_work(&self, position: u32, request: WorkRequest) {
        let result = observe_call(
            "hub.v1.Router/Work",
            TraceHeaders::default(),
            work::serve_request(&self.server.work, request),
        )
        .await;
        self.send_response(position, result.map(Output::Work).map(Some), true);
    }

    async fn serve_reads(&self, reads: Vec<(u32, TaskRequest)>) {
        let (positions, requests): (Vec<_>, Vec<_>) =
            reads.into_iter().map(|(position, request)| (position, decode_task_request(request))).unzip();
        let mut views = self.server.queries.get_small_tasks(&requests).await.map(HashMap::<_, _>::from_iter);
        for (index, position) in positions.into_iter().enumerate() {
            let view = views.as_mut().map(|views| views.remove(&index)).map_err(|error| error.clone());
            self.send_response(position, view.map(|view| view.map(|view| Output::Task(view.into()))), true);
        }
    }

    async fn serve_send(&self, position: u32, request: SendRequest) {
        let (traceparent, tracestate) = (request.traceparent.clone(), request.tracestate.clone());
        let (frame, reader, permit) = match observe_call(
            "hub.v1.Router/Send",
            TraceHeaders::new(&traceparent, &tracestate),
            self.send_message(request),
        )
        .await
        {
            Ok(response) => response,
            Err(error) => return self.send_response(position, Err(error), true),
        };
        let response = BatchResponse { position, output: Some(Output::Frame(frame)), is_last: reader.is_none() };
        self.responses.send((response, permit)).ok();
        if let Some(reader) = reader {
            let last_frame = self.stream_events(position, reader).await.map_err(Error::into_unsent_result);
            self.send_response(position, last_frame.map(|frame| frame.map(Output::Frame)), true);
        }
    }

    /// Sends every frame except the last, which it returns. Returns `None` if `send_timeout` expires first.
    async fn stream_events(&self, position: u32, mut reader: EventReader) -> Result<Option<Frame>> {
        let mut streamed_bytes = 0;
        while let Some(result) = self.send_timeout.run_until_cancelled(reader.read_events(State::ends_turn)).await {
            let (events, has_turn_ended) = result?;
            let frame = Frame::from(hub_domain::Frame::from_events(events));
            streamed_bytes += frame.encoded_len();
            if has_turn_ended || streamed_bytes > MAX_STREAMED_BYTES {
                return Ok(Some(frame));
            }
            self.send_response(position, Ok(Some(Output::Frame(frame))), false);
        }
        Ok(None)
    }

    /// Returns the first frame, and a reader if more frames follow.
    async fn send_message(&self, request: SendRequest) -> Result<(Frame, Option<EventReader>, Option<SharePermit>)> {
        let (is_streaming, is_blocking) = (request.streaming, request.blocking && !request.streaming);
        let (mut frame, mut reader, permit) = self.server.sends.send_message(decode_send(request)?).await?;
        // Any number of small sends can follow one large task, so each uses its own stream, which has flow control.
        let [is_streaming, is_blocking] =
            [is_streaming, is_blocking].map(|flag| flag && !frame.receipt.is_duplicate && permit.is_none());
        let view = frame.task.get_or_insert_default();
        while is_blocking
            && !view.state.ends_turn()
            && let Some(result) = self.send_timeout.run_until_cancelled(reader.read_events(State::ends_turn)).await
        {
            result.map_err(Error::into_unsent_result)?.0.into_iter().for_each(|event| view.apply_event(event));
        }
        view.drop_unrequested_history();
        let has_more_frames = is_streaming && !view.state.ends_turn();
        Ok((frame.into(), has_more_frames.then_some(reader), permit))
    }
}
