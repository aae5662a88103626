//! Binds the lifetime of a memory permit to a response's bytes, so that it is released only when they have been
//! written.
//!
//! hyper buffers a body's frames, so the end of a handler or of a stream item does not imply that a client has read it.

use std::any::Any;
use std::cell::RefCell;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::Response;
use http_body::{Body, Frame, SizeHint};
use hub_model::Result;

type Permits = Vec<Box<dyn Any + Send + Sync>>;

tokio::task_local! {
    static NEW_PERMITS: RefCell<Permits>;
    static HANDLER_PERMITS: RefCell<Permits>;
}

/// Retains `permit` until the current handler has returned its response.
pub fn hold_until_encoded(permit: impl Any + Send + Sync) {
    HANDLER_PERMITS.try_with(|permits| permits.borrow_mut().push(Box::new(permit))).ok();
}

/// Retains `permit` until the frames that the response yields before its next `Poll::Pending` have been written.
pub fn hold_until_sent(permit: Option<impl Any + Send + Sync>) {
    if let Some(permit) = permit {
        NEW_PERMITS.try_with(|permits| permits.borrow_mut().push(Box::new(permit))).ok();
    }
}

/// Whether the current handler has called [`hold_until_sent`] with a permit.
pub fn has_held_permits() -> bool {
    NEW_PERMITS.try_with(|permits| !permits.borrow().is_empty()).unwrap_or_default()
}

fn take_new_permits() -> Option<Arc<Permits>> {
    Some(NEW_PERMITS.with(RefCell::take)).filter(|permits| !permits.is_empty()).map(Arc::new)
}

/// Enables [`hold_until_sent`] in `handler` and in its response's body. `guard` is dropped after the body and after
/// every frame that has permits.
pub fn track_response<B, G, E>(
    guard: G,
    handler: impl Future<Output = Result<Response<B>, E>>,
) -> impl Future<Output = Result<Response<TrackedBody<B, G>>, E>> {
    let add_tracking = move |result: Result<Response<B>, E>| {
        drop(HANDLER_PERMITS.with(RefCell::take));
        Ok(result?.map(|body| TrackedBody { body, permits: take_new_permits(), guard }))
    };
    let handler = futures::FutureExt::map(handler, add_tracking);
    HANDLER_PERMITS.scope(RefCell::default(), NEW_PERMITS.scope(RefCell::default(), handler))
}

pub struct TrackedBody<B, G> {
    body: B,
    permits: Option<Arc<Permits>>,
    guard: G,
}

struct TrackedBytes<G> {
    bytes: Bytes,
    _owners: (Arc<Permits>, G),
}

impl<G> AsRef<[u8]> for TrackedBytes<G> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl<B: Body<Data = Bytes> + Unpin, G: Clone + Send + Unpin + 'static> Body for TrackedBody<B, G> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let (poll, new_permits) = NEW_PERMITS
            .sync_scope(RefCell::default(), || (Pin::new(&mut self.body).poll_frame(context), take_new_permits()));
        self.permits = new_permits.or(self.permits.take()).filter(|_| poll.is_ready());
        let Some(permits) = self.permits.clone() else { return poll };
        let _owners = (permits, self.guard.clone());
        poll.map_ok(|frame| frame.map_data(|bytes| Bytes::from_owner(TrackedBytes { bytes, _owners })))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn permit_outlives_the_body_until_its_frame_is_dropped() {
        let permit = Arc::new(());
        let handler = async {
            hold_until_sent(Some(permit.clone()));
            Ok::<_, ()>(Response::new(tonic::body::Body::new(String::from("data"))))
        };
        let mut body = track_response((), handler).await.unwrap().into_body();
        let frame = std::future::poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await;
        drop(body);
        assert_eq!(Arc::strong_count(&permit), 2);
        drop(frame);
        assert_eq!(Arc::strong_count(&permit), 1);
    }
}
