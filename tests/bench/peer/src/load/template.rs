//! A request body template. Each request gets a unique id of fixed width, so that protobuf lengths stay valid.

use std::time::SystemTime;

use memchr::memmem;
use serde::Deserialize;

const PLACEHOLDER: &[u8] = b"@@@@@@@@@@@@@@@@@@@@@@@@";
const INDEX_DIGITS: usize = 8;

#[derive(Deserialize)]
#[serde(from = "Vec<u8>")]
pub struct Template {
    body: Vec<u8>,
    placeholder_offsets: Vec<usize>,
    /// The prefix of every request id in this run.
    run_prefix: String,
}

impl From<Vec<u8>> for Template {
    fn from(body: Vec<u8>) -> Self {
        let epoch_microseconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        Self {
            placeholder_offsets: memmem::find_iter(&body, PLACEHOLDER).collect(),
            body,
            run_prefix: format!("{epoch_microseconds:016x}"),
        }
    }
}

impl Template {
    pub fn format_request_id(&self, index: usize) -> String {
        format!("{}{index:0INDEX_DIGITS$}", self.run_prefix)
    }

    pub fn render_body(&self, request_id: &str) -> Vec<u8> {
        let mut body = self.body.clone();
        self.placeholder_offsets
            .iter()
            .for_each(|&offset| body[offset..offset + PLACEHOLDER.len()].copy_from_slice(request_id.as_bytes()));
        body
    }

    /// Returns the index in the first request id of this run that occurs in `text`.
    pub fn find_request_index(&self, text: &[u8]) -> Option<usize> {
        let offset = memmem::find(text, self.run_prefix.as_bytes())? + self.run_prefix.len();
        str::from_utf8(text.get(offset..offset + INDEX_DIGITS)?).ok()?.parse().ok()
    }
}
