//! Generates `/openapi.json` from the route table and the handlers' request and response types.

use http::Method;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::errors::ErrorFormat;
use super::errors::{RelayErrorBody, RestErrorBody, RpcErrorBody};
use super::extract::PageQuery;

pub const A2A_MEDIA_TYPE: &str = "application/a2a+json";
pub const EVENT_STREAM_MEDIA_TYPE: &str = "text/event-stream";
const JSON_MEDIA_TYPE: &str = "application/json";

type SchemaFn = fn(&mut SchemaGenerator) -> Schema;

/// The OpenAPI description of one route.
pub struct Operation {
    summary: &'static str,
    response_schema: fn(&mut SchemaGenerator) -> Option<Schema>,
    extra_media_type: Option<&'static str>,
    body: Option<(&'static str, SchemaFn)>,
    /// Objects whose fields are query parameters.
    queries: Vec<SchemaFn>,
    accepts_idempotency_key: bool,
    accepts_extensions: bool,
    pub allows_cors: bool,
    /// Whether JSON responses have [`A2A_MEDIA_TYPE`], unless the client accepts only `application/json`.
    pub has_a2a_media_type: bool,
}

impl Operation {
    pub fn new(summary: &'static str, response_schema: fn(&mut SchemaGenerator) -> Option<Schema>) -> Self {
        Self {
            summary,
            response_schema,
            extra_media_type: None,
            body: None,
            queries: Vec::new(),
            accepts_idempotency_key: false,
            accepts_extensions: false,
            allows_cors: false,
            has_a2a_media_type: false,
        }
    }

    pub fn with_body<T: JsonSchema>(&mut self) -> &mut Self {
        self.body = Some((JSON_MEDIA_TYPE, SchemaGenerator::subschema_for::<T>));
        self
    }

    /// Declares a multipart request body with one file.
    pub fn with_file_upload(&mut self) -> &mut Self {
        let form_schema: SchemaFn = |_| {
            schemars::json_schema!({
                "type": "object",
                "properties": {"file": {"type": "string", "format": "binary"}},
                "required": ["file"],
            })
        };
        self.body = Some(("multipart/form-data", form_schema));
        self
    }

    pub fn with_query<T: JsonSchema>(&mut self) -> &mut Self {
        self.queries.push(T::json_schema);
        self
    }

    /// Declares the `A2A-Extensions` header.
    pub fn with_extensions(&mut self) -> &mut Self {
        self.accepts_extensions = true;
        self
    }

    pub fn with_cors(&mut self) -> &mut Self {
        self.allows_cors = true;
        self
    }

    pub fn with_a2a_media_type(&mut self) -> &mut Self {
        self.has_a2a_media_type = true;
        self
    }

    pub fn with_pagination(&mut self) -> &mut Self {
        self.with_query::<PageQuery>()
    }

    /// Declares the `Idempotency-Key` header.
    pub fn with_idempotency_key(&mut self) -> &mut Self {
        self.accepts_idempotency_key = true;
        self
    }

    pub fn with_response_media_type(&mut self, media_type: &'static str) -> &mut Self {
        self.extra_media_type = Some(media_type);
        self
    }

    fn build_parameters(&self, path: &str, schemas: &mut SchemaGenerator) -> Vec<Value> {
        let parameter_names = path.split('{').skip(1).filter_map(|path_suffix| path_suffix.split('}').next());
        let build_path_parameter =
            |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}});
        let mut parameters: Vec<_> = parameter_names.map(build_path_parameter).collect();
        for query in self.queries.iter().map(|build_query_schema| build_query_schema(schemas)) {
            for (name, schema) in query.get("properties").and_then(Value::as_object).into_iter().flatten() {
                let is_nested = schema["type"] == "object" || schema.get("anyOf").is_some();
                if !is_nested && parameters.iter().all(|parameter| parameter["name"] != *name) {
                    parameters.push(json!({"name": name, "in": "query", "schema": schema}));
                }
            }
        }
        let key_parameter = json!({"name": "Idempotency-Key", "in": "header", "schema": {"type": "string"}});
        parameters.extend(self.accepts_idempotency_key.then_some(key_parameter));
        let extensions_parameter = json!({"name": "A2A-Extensions", "in": "header", "schema": {"type": "string"}});
        parameters.extend(self.accepts_extensions.then_some(extensions_parameter));
        parameters
    }

    fn build_operation(&self, path: &str, error_format: ErrorFormat, schemas: &mut SchemaGenerator) -> Value {
        let mut content = json!({});
        if let Some(schema) = (self.response_schema)(schemas) {
            content[JSON_MEDIA_TYPE] = json!({"schema": schema});
        }
        if let Some(media_type) = self.extra_media_type {
            content[media_type] = json!({});
        }
        let error_schema = match error_format {
            ErrorFormat::Rest => schemas.subschema_for::<RestErrorBody>(),
            ErrorFormat::JsonRpc => schemas.subschema_for::<RpcErrorBody>(),
            _ => schemas.subschema_for::<RelayErrorBody>(),
        };
        // A path that matches no route always gets a relay error body.
        let not_found_schema = json!({"anyOf": [error_schema, schemas.subschema_for::<RelayErrorBody>()]});
        let build_error_response =
            |description, schema| json!({"description": description, "content": {JSON_MEDIA_TYPE: {"schema": schema}}});
        let mut operation = json!({
            "summary": self.summary,
            "parameters": self.build_parameters(path, schemas),
            "responses": {
                "2XX": {"description": "The result", "content": content},
                "default": build_error_response("An error with a description of its cause", json!(error_schema)),
            },
        });
        if matches!(error_format, ErrorFormat::Rest | ErrorFormat::JsonRpc) {
            operation["responses"]["404"] =
                build_error_response("The resource or the route does not exist", not_found_schema);
        }
        let responses = operation["responses"].as_object_mut().filter(|_| self.has_a2a_media_type);
        for response in responses.into_iter().flat_map(|responses| responses.values_mut()) {
            if let Some(json_content) = response["content"].get(JSON_MEDIA_TYPE).cloned() {
                response["content"][A2A_MEDIA_TYPE] = json_content;
            }
        }
        if let Some((media_type, build_body_schema)) = self.body {
            operation["requestBody"] = json!({"content": {media_type: {"schema": build_body_schema(schemas)}}});
        }
        operation
    }
}

/// `operations` yields the method, path, error format and description of each route.
pub fn build_document<'a>(
    operations: impl Iterator<Item = (&'a Method, &'a str, ErrorFormat, &'a Operation)>,
    public_url: &str,
) -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
    let (mut schemas, mut paths) = (settings.into_generator(), json!({}));
    for (method, path, error_format, operation) in operations {
        let path = path.replace("{*", "{");
        paths[&path][method.as_str().to_lowercase()] = operation.build_operation(&path, error_format, &mut schemas);
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "A2A Hub", "version": env!("CARGO_PKG_VERSION")},
        "servers": [{"url": public_url}],
        "security": [{"bearer": []}, {}],
        "paths": paths,
        "components": {
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
            "schemas": schemas.take_definitions(true),
        },
    })
}
