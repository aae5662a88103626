//! Reads the frames of one send: from its `ServeBatch` call, then from a `FollowTurn` stream until the turn ends.

use std::sync::Arc;
use std::time::Instant;

use futures::TryStreamExt;
use futures::stream::BoxStream;
use hub_domain::{EventSeq, Frame, SHORT_TURN_THRESHOLD};
use hub_model::{Error, Reason, Result};
use hub_proto::batch_request::Kind;
use hub_proto::batch_response::Output;
use hub_proto::segment::join_segments;
use hub_proto::{SendRequest, TaskPosition};

use super::authentication::VerifiedCredential;
use super::capacity::Permit;
use super::delivery::DeliveryGuard;
use super::{Gateway, file};
use crate::upstream::batcher::OutputReceiver;

/// Lets the transport learn that a router is shutting down.
const RESUME_DELAY: std::time::Duration = std::time::Duration::from_millis(50);

pub fn create_stream_closed_error() -> Error {
    Reason::Unavailable
        .with_message("router stream closed before the task reached a terminal or interrupted state")
        .with_hint("Retry the same request.")
}

/// One send in progress: first its task, then the events of its turn.
pub struct PendingSend {
    gateway: Gateway,
    credential: VerifiedCredential,
    pub start_time: Instant,
    is_follow_up: bool,
    /// False if the caller can repeat the send with an `Idempotency-Key`.
    tracks_delivery: bool,
    referenced_file_ids: Vec<String>,
    /// `None` after the last `ServeBatch` output for this send.
    batch_frames: Option<OutputReceiver>,
    /// The `FollowTurn` stream, opened after the last `ServeBatch` output for this send.
    turn_stream: Option<BoxStream<'static, Result<hub_proto::Frame>>>,
    /// Empty until the first frame.
    task_id: String,
    last_seq: EventSeq,
    guard: DeliveryGuard,
}

impl PendingSend {
    pub fn start(
        gateway: &Gateway,
        credential: &VerifiedCredential,
        request: SendRequest,
        permit: Arc<Permit>,
    ) -> Self {
        Self {
            gateway: gateway.clone(),
            credential: credential.clone(),
            start_time: Instant::now(),
            is_follow_up: !request.task_id.is_empty(),
            tracks_delivery: request.idempotency_key.is_empty(),
            referenced_file_ids: file::collect_ids(&request.files),
            turn_stream: None,
            task_id: String::new(),
            last_seq: EventSeq::default(),
            guard: DeliveryGuard::default(),
            batch_frames: Some(gateway.send_batcher.submit_request(Kind::Send(request), Some(permit))),
        }
    }

    /// Returns the next frame. Do not call it after the frame that ends the requested response.
    pub async fn read_frame(&mut self) -> Result<Frame> {
        let batch_frame = match &mut self.batch_frames {
            Some(batch_frames) => batch_frames.receive_output().await?,
            None => None,
        };
        let Some(Output::Frame(frame)) = batch_frame else {
            return Box::pin(self.read_turn_stream()).await.map_err(Error::into_unsent_result);
        };
        let frame = Frame::from(frame);
        if let Some(task) = &frame.task {
            (self.task_id, self.last_seq) = (task.id.clone(), task.seq);
            if self.tracks_delivery {
                self.guard = DeliveryGuard::new(&self.gateway, &frame, self.is_follow_up);
            }
            file::mark_files_referenced(&self.gateway, std::mem::take(&mut self.referenced_file_ids)).await;
        }
        self.advance_position(&frame);
        Ok(frame)
    }

    fn advance_position(&mut self, frame: &Frame) {
        self.last_seq = frame.events.last().map_or(self.last_seq, |event| event.seq);
    }

    /// While routers shut down one after another, the turn continues on the next replica.
    async fn read_turn_stream(&mut self) -> Result<Frame> {
        self.batch_frames = None;
        let mut result = self.receive_turn_frame().await;
        while result.as_ref().is_err_and(|error| *error == Error::shutting_down()) {
            self.turn_stream = None;
            tokio::time::sleep(RESUME_DELAY).await;
            result = self.receive_turn_frame().await;
        }
        result.inspect(|frame| self.advance_position(frame))
    }

    async fn receive_turn_frame(&mut self) -> Result<Frame> {
        let turn_stream = match &mut self.turn_stream {
            Some(turn_stream) => turn_stream,
            None => {
                let caller = Some(self.credential.principal().into());
                let position = TaskPosition { id: self.task_id.clone(), seq: self.last_seq.0, caller };
                let response = self.gateway.router_streams.clone().follow_turn(position).await?;
                self.turn_stream.insert(Box::pin(join_segments(response.into_inner())))
            }
        };
        turn_stream.try_next().await?.map(Frame::from).ok_or_else(create_stream_closed_error)
    }

    /// Called after the last frame is read, and before the response is written.
    pub async fn finish_send(mut self) -> DeliveryGuard {
        self.guard.report_delivered(self.start_time).await;
        std::mem::take(&mut self.guard)
    }
}

impl Drop for PendingSend {
    /// A caller that disconnects before the first frame may still have created a task, whose response is undelivered.
    fn drop(&mut self) {
        let Some(mut batch_frames) =
            self.batch_frames.take().filter(|_| self.tracks_delivery && self.task_id.is_empty())
        else {
            return;
        };
        let (gateway, is_follow_up, start_time) = (self.gateway.clone(), self.is_follow_up, self.start_time);
        self.gateway.lifecycle.spawn_tracked_task(async move {
            // After `SHORT_TURN_THRESHOLD`, the router retains the fingerprint without a delivery report.
            let shutdown_deadline = async {
                gateway.lifecycle.wait_for_shutdown().await;
                tokio::time::sleep_until((start_time + SHORT_TURN_THRESHOLD.to_std()).into()).await;
            };
            tokio::select! {
                frame_result = batch_frames.receive_output() => if let Ok(Some(Output::Frame(frame))) = frame_result {
                    drop(DeliveryGuard::new(&gateway, &frame.into(), is_follow_up));
                },
                () = shutdown_deadline => {}
            }
        });
    }
}
