//! File names that the runners share.

/// Percent-encodes a task id or channel id as a file name. A private channel name can contain any character.
pub fn encode_file_name(id: &str) -> String {
    const ESCAPE_SET: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC.remove(b'-');
    percent_encoding::utf8_percent_encode(id, ESCAPE_SET).to_string()
}
