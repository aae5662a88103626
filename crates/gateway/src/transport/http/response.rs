//! Responses that are typed by their body, from which the schemas in `/openapi.json` are generated.

use std::marker::PhantomData;

use axum::response::{IntoResponse, Response};
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use hub_model::{Dialect, DialectView, Result, json};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;

/// A response whose body is a `T` in JSON.
pub struct JsonResponse<T: ?Sized>(pub Response, PhantomData<fn(&T)>);

/// A handler's response type, with the schema of its body.
pub trait DescribedResponse {
    fn build_schema(generator: &mut SchemaGenerator) -> Option<Schema>;
    fn from_response(response: Response) -> Self;
    fn into_response(self) -> Response;
}

impl<T: JsonSchema + ?Sized> DescribedResponse for JsonResponse<T> {
    fn build_schema(generator: &mut SchemaGenerator) -> Option<Schema> {
        Some(generator.subschema_for::<T>())
    }

    fn from_response(response: Response) -> Self {
        Self::from_untyped(response)
    }

    fn into_response(self) -> Response {
        self.0
    }
}

/// For streams and files, whose routes declare a media type instead of a schema.
impl DescribedResponse for Response {
    fn build_schema(_: &mut SchemaGenerator) -> Option<Schema> {
        None
    }

    fn from_response(response: Response) -> Self {
        response
    }

    fn into_response(self) -> Response {
        self
    }
}

impl<T: ?Sized> JsonResponse<T> {
    /// Wraps a `response` whose body was not serialized from a `T`.
    pub fn from_untyped(response: Response) -> Self {
        Self(response, PhantomData)
    }
}

pub fn build_json_response(body: impl Into<axum::body::Body>) -> Response {
    ([(CONTENT_TYPE, HeaderValue::from_static("application/json"))], body.into()).into_response()
}

pub fn respond_json<T: Serialize>(value: &T) -> Result<JsonResponse<T>> {
    Ok(JsonResponse::from_untyped(build_json_response(json::write_bytes(value))))
}

pub fn respond_in_relay_dialect<T: ?Sized>(value: &T) -> Result<JsonResponse<T>>
where
    for<'a> DialectView<'a, T>: Serialize,
{
    Ok(JsonResponse::from_untyped(build_json_response(json::write_bytes(&Dialect::Relay.to_view(value)))))
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Success<T> {
    ok: bool,
    #[serde(flatten)]
    fields: T,
}

/// `{"ok": true}` with the fields of a `T`.
pub type OkResponse<T = NoFields> = JsonResponse<Success<T>>;

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct NoFields {}

pub fn respond_ok_with<T: Serialize>(fields: T) -> Result<OkResponse<T>> {
    respond_json(&Success { ok: true, fields })
}

pub fn respond_ok() -> Result<OkResponse> {
    respond_ok_with(NoFields {})
}

/// Declares a struct that is serialized as a response body.
macro_rules! define_response_body {
    ($(#[$meta:meta])* $vis:vis struct $name:ident { $($fields:tt)* }) => {
        #[derive(serde::Serialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")]
        $(#[$meta])*
        $vis struct $name { $($fields)* }
    };
}

pub(crate) use define_response_body;
