//! Calls a function whose arguments are axum extractors.
//!
//! Unlike axum's `Handler`, this trait exposes the response type for `/openapi.json`, and returns an error unencoded,
//! because its format depends on the route.

use axum::extract::{FromRequest, FromRequestParts, Request};
use hub_model::Result;

use super::body::RequestBody;
use super::errors::Rejection;
use super::response::DescribedResponse;
use crate::service::Gateway;

/// `Args` only distinguishes the implementations.
pub trait Handler<Args>: Clone + Send + Sync + 'static {
    type Response: DescribedResponse;

    fn call(self, request: Request, gateway: Gateway) -> impl Future<Output = Result<Self::Response>> + Send + 'static;
}

async fn extract_from_head<T>(head: &mut http::request::Parts, gateway: &Gateway) -> Result<T>
where
    T: FromRequestParts<Gateway, Rejection: Into<Rejection>>,
{
    T::from_request_parts(head, gateway).await.map_err(|rejection| rejection.into().0)
}

/// Arguments are extracted from left to right. `RequestBody` drains a body that no argument reads.
macro_rules! implement_handler {
    ($($type:ident $argument:ident),*) => {
        impl<F, Output, R, $($type),*> Handler<(($($type,)*),)> for F
        where
            F: Fn($($type),*) -> Output + Clone + Send + Sync + 'static,
            Output: Future<Output = Result<R>> + Send,
            R: DescribedResponse,
            $($type: FromRequestParts<Gateway, Rejection: Into<Rejection>> + Send,)*
        {
            type Response = R;

            #[allow(unused_mut, unused_variables, clippy::manual_async_fn)]
            fn call(self, request: Request, gateway: Gateway) -> impl Future<Output = Result<R>> + Send + 'static {
                async move {
                    let (mut head, body) = request.into_parts();
                    let _body = RequestBody::new(body);
                    $(let $argument = extract_from_head(&mut head, &gateway).await?;)*
                    self($($argument),*).await
                }
            }
        }

        impl<F, Output, R, LastArgument, $($type),*> Handler<(($($type,)*), LastArgument)> for F
        where
            F: Fn($($type,)* LastArgument) -> Output + Clone + Send + Sync + 'static,
            Output: Future<Output = Result<R>> + Send,
            R: DescribedResponse,
            LastArgument: FromRequest<Gateway, Rejection = Rejection> + Send,
            $($type: FromRequestParts<Gateway, Rejection: Into<Rejection>> + Send,)*
        {
            type Response = R;

            #[allow(unused_mut, clippy::manual_async_fn)]
            fn call(self, request: Request, gateway: Gateway) -> impl Future<Output = Result<R>> + Send + 'static {
                async move {
                    let (mut head, body) = request.into_parts();
                    let body = RequestBody::new(body);
                    $(let $argument = extract_from_head(&mut head, &gateway).await?;)*
                    let request = Request::from_parts(head, body.into_inner());
                    let last_argument = LastArgument::from_request(request, &gateway).await;
                    let last_argument = last_argument.map_err(|rejection| rejection.0)?;
                    self($($argument,)* last_argument).await
                }
            }
        }
    };
}

implement_handler!();
implement_handler!(T1 argument1);
implement_handler!(T1 argument1, T2 argument2);
implement_handler!(T1 argument1, T2 argument2, T3 argument3);
implement_handler!(T1 argument1, T2 argument2, T3 argument3, T4 argument4);
implement_handler!(T1 argument1, T2 argument2, T3 argument3, T4 argument4, T5 argument5);
implement_handler!(T1 argument1, T2 argument2, T3 argument3, T4 argument4, T5 argument5, T6 argument6);
