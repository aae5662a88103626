//! The id of the current request, which its response, its log lines and its internal calls carry.

use http::{HeaderMap, HeaderName, HeaderValue};

pub const HEADER: HeaderName = HeaderName::from_static("x-request-id");
const MAX_LENGTH: usize = 64;

tokio::task_local! {
    static CURRENT_ID: Option<HeaderValue>;
}

/// Returns the id in `headers` if it is safe to log. The copy does not retain the connection's read buffer.
pub fn read_request_id(headers: &HeaderMap) -> Option<HeaderValue> {
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"._:-".contains(byte);
    let id = headers.get(HEADER)?.as_bytes();
    ((1..=MAX_LENGTH).contains(&id.len()) && id.iter().all(is_allowed)).then(|| HeaderValue::from_bytes(id).ok())?
}

pub fn generate_request_id() -> HeaderValue {
    let mut digits = [0; 16];
    hex::encode_to_slice(rand::random::<[u8; 8]>(), &mut digits).expect("8 bytes encode to 16 hexadecimal digits");
    HeaderValue::from_bytes(&digits).expect("hexadecimal digits are valid in a header")
}

pub fn run_with_request_id<F: Future>(id: Option<HeaderValue>, future: F) -> impl Future<Output = F::Output> {
    CURRENT_ID.scope(id, future)
}

pub fn get_current_header() -> Option<HeaderValue> {
    CURRENT_ID.try_with(Option::clone).ok().flatten()
}

pub fn get_current_id() -> Option<String> {
    get_current_header()?.to_str().ok().map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_short_tokens_are_accepted() {
        let longest_id = "a".repeat(MAX_LENGTH);
        let cases = [
            ("1f-A_b.c:2", true),
            (&longest_id, true),
            (&format!("{longest_id}a"), false),
            ("", false),
            ("a \"b", false),
        ];
        for (id, is_accepted) in cases {
            let headers = HeaderMap::from_iter([(HEADER, HeaderValue::from_str(id).unwrap())]);
            assert_eq!(read_request_id(&headers).is_some(), is_accepted, "{id}");
        }
    }
}
