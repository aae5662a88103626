//! Matches media types against the input modes of a card.

use std::collections::HashSet;

/// Modes such as `image/png`, `image/*` or `*/*`. A lookup takes constant time.
#[derive(Clone, Debug, Default)]
pub struct ModeSet(HashSet<String>);

/// Returns `type/subtype` in lower case, without parameters.
fn normalize_media_type(text: &str) -> String {
    let essence = text.split(';').next().unwrap_or_default().trim().trim_start_matches('.').to_ascii_lowercase();
    if essence.starts_with('*') || essence == "file" { "*/*".into() } else { essence }
}

impl ModeSet {
    pub fn new(modes: &[impl AsRef<str>]) -> Self {
        let mut set = Self::default();
        set.add_modes(modes);
        set
    }

    pub fn add_modes(&mut self, modes: &[impl AsRef<str>]) {
        self.0.extend(modes.iter().map(|mode| normalize_media_type(mode.as_ref())));
    }

    /// A mode without a slash, as some cards have, matches a type (`text`), a subtype (`pdf`) or a suffix (`json`).
    pub fn matches_media_type(&self, media_type: &str) -> bool {
        let essence = normalize_media_type(media_type);
        let wildcard = format!("{}/*", essence.split('/').next().unwrap_or_default());
        [&essence[..], &wildcard, "*/*"].into_iter().chain(essence.split(['/', '+'])).any(|mode| self.0.contains(mode))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modes_match_by_type_and_subtype() {
        let modes = ModeSet::new(&["image/*", "text", "Application/PDF; version=2"]);
        for media_type in ["IMAGE/png", "text/plain; charset=utf-8", "application/pdf"] {
            assert!(modes.matches_media_type(media_type), "{media_type}");
        }
        for media_type in ["application/json", "application", "audio/png", "*/*", ""] {
            assert!(!modes.matches_media_type(media_type), "{media_type}");
        }
        assert!(!ModeSet::new(&["text/plain"]).matches_media_type("text/html"));
        assert!(
            ["application/json", "application/ld+json"]
                .iter()
                .all(|media_type| ModeSet::new(&["JSON"]).matches_media_type(media_type))
        );
        assert!(ModeSet::new(&["*"]).matches_media_type("audio/ogg"));
    }
}
