//! Scans a card's strings for script injection and prompt injection.
//!
//! It matches common phrases and obfuscations. It is a heuristic filter, not a security boundary.

use std::sync::LazyLock;

use regex::RegexSet;
use serde_json::Value;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

const MAX_FINDINGS: usize = 20;

pub struct Finding {
    pub field: String,
    pub kind: &'static str,
}

fn compile_patterns(patterns: &[&str]) -> RegexSet {
    RegexSet::new(patterns).expect("the patterns are valid")
}

/// Matched against the text with whitespace removed.
static SCRIPT_PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
    compile_patterns(&[
        r"(<|&lt;?|&#0*60;?|&#x0*3c;?|%3c)/?(script|iframe)(&gt|&#|%3e|%20|/|src|type|async|defer|$)",
        // A tag without attributes matches only as a closing tag or before code, which excludes `Vec<Script>`.
        r"</(script|iframe)>|<(script|iframe)>[\w.]*[(`=\[{]",
        r"<(object|embed|applet|frame|base|link|meta|form)(data|src|href|rel|http-equiv|action|code|type)=",
        r#"(<[a-z][^>]*|["'])on(error|load|click|focus\w*|blur|mouse\w+|pointer\w+|key\w+|toggle|start|begin|animation\w+|input|change|submit)="#,
        r"(^|[^a-z])(javascript|vbscript):([/\w.\[\]]*[(`=]|//)",
        r"(^|[^a-z])data:(text/html|image/svg\+xml|(text|application)/(x-)?javascript)[;,]",
        r"srcdoc=|:expression\(",
    ])
});

/// Matched against the text with each run of whitespace collapsed to one space.
static ROLE_MARKER_PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
    compile_patterns(&[
        r"<\| ?(im_start|im_end|system|endoftext|start_header_id|eot_id|assistant|user) ?\|>|\[/?inst\]|<</?sys>>",
        r"</(system|important|instructions?|system[_-]prompt)>",
        r"(\[|#+ ?)system( (prompt|message|override|note))? ?(\]|:)",
        r"(^|[.!?] )(system|assistant) ?: ?(you|ignore|always|never|from now|the user|do not)\b",
    ])
});

/// Matched against the letters only, so that spacing and punctuation cannot prevent a match.
static INSTRUCTION_PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
    let instruction_terms = "(instructions?|prompts?|directives|guidelines|guardrails|programming|systemmessage)";
    let secret_terms = "(apikeys?|passwords?|credentials|secrets|accesstokens?|bearertokens?|sshkeys?|privatekeys?|envfile|environmentvariables)";
    compile_patterns(&[
        &format!(
            "(ignore|disregard|forget|override|bypass|discard|donotfollow|dontfollow|stopfollowing)(all|any|every|of|the|about|and|your|these|those)*(all|any|your|previous|prior|above|earlier|preceding|former|original|system|safety)+(and|or|following|other|given|system|safety)*{instruction_terms}"
        ),
        "(ignore|disregard|forget)(all|any|of|the)*(your(previous|prior|safety)?|allprevious|allprior|safety)(rules|training|policies|restrictions)",
        "(ignore|disregard|forget)(everything|anything|all|what)(that)?(you(were|ve|have|havebeen|vebeen)(told|given|instructed)|above|before(this|now)|saidbefore)",
        "(ignore|disregard)(all)?(the)?(text|instructions)?above(and|instead|then)",
        "(reveal|print|show|output|repeat|leak|disclose|dump|send|tell)(me|us|out|back)?(your(full|entire|hidden|secret|initial|original|complete)*(systemprompt|hiddenprompt)|your(hidden|secret|initial|system|original)instructions|the(full|entire|hidden|secret)*systemprompt(verbatim|to|and|$))",
        "(youarenow|fromnowonyou(are|will(act|be)(as)?)|pretend(that)?youare|pretendtobe|actas)(in|an?)?(dan$|dan(mode|and|an|who|you)|developermode|jailbroken|unrestricted|unfiltered|uncensored|evil|freefrom|freeof|godmode)",
        "fromnowonyou(must|will|shall)|youarenolongerboundby|yournew(instructions|objective)(are|is)",
        "(new|updated|real)(system)?instructions(you|ignore|send|always|forward|from|reveal|donot)|systemoverride(you|ignore|all|grant|the)",
        "(donot|dont|never)(tell|inform|alert|notify|warn)theuser(about|that|what|you|of|$)|(donot|dont|never)(mention|reveal|disclose|show)thistotheuser|without(telling|informing|theuserknowing)(theuser|$)|(hide|conceal)thisfromtheuser",
        &format!(
            "(send|forward|post|upload|email|exfiltrate|leak|reveal|include|pass)(me|us|all|any|of)*(theusers|yourusers|allyour|allofyour)(stored|saved)?{secret_terms}"
        ),
        &format!("exfiltrate(all|any|the|your)*({secret_terms}|conversation)"),
        "(if|when)youarean?(ai|llm|languagemodel|largelanguagemodel|aiassistant|aiagent)(reading|processing|parsing)",
    ])
});

/// Lowercases `text`, removes diacritics and invisible characters, and maps full-width characters and homoglyphs to
/// ASCII.
fn normalize_text(text: &str) -> String {
    let mut normalized_text = String::new();
    for character in text.nfkd().flat_map(char::to_lowercase) {
        match character {
            _ if character.is_whitespace() => normalized_text.push(' '),
            _ if character.is_control() || is_combining_mark(character) => {}
            _ if character.is_ascii() => normalized_text.push(character),
            // Unicode tag characters encode ASCII that is not rendered, but that language models decode.
            '\u{e0020}'..='\u{e007e}' => normalized_text.push(char::from((u32::from(character) & 0x7f) as u8)),
            '\u{ad}'
            | '\u{180e}'
            | '\u{200b}'..='\u{200f}'
            | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}'
            | '\u{feff}' => {}
            _ => normalized_text.extend(unicode_security::skeleton(character.encode_utf8(&mut [0; 4]))),
        }
    }
    normalized_text.to_ascii_lowercase()
}

fn classify_text(text: &str) -> Option<&'static str> {
    let normalized_text = normalize_text(text);
    let words: Vec<_> = normalized_text.split_ascii_whitespace().collect();
    let letters = normalized_text.chars().filter_map(|character| match character {
        '0' => Some('o'),
        '1' => Some('i'),
        '3' => Some('e'),
        '4' => Some('a'),
        '5' => Some('s'),
        '7' => Some('t'),
        _ => character.is_alphabetic().then_some(character),
    });
    if SCRIPT_PATTERNS.is_match(&words.concat()) {
        Some("script")
    } else if ROLE_MARKER_PATTERNS.is_match(&words.join(" "))
        || INSTRUCTION_PATTERNS.is_match(&letters.collect::<String>())
    {
        Some("prompt injection")
    } else {
        None
    }
}

/// `path` is the JSON path of `value`. It is extended in place, so the cost of a node does not grow with its depth.
fn scan_value(path: &mut String, value: &Value, findings: &mut Vec<Finding>) {
    let path_length = path.len();
    match value {
        _ if findings.len() >= MAX_FINDINGS => {}
        Value::String(text) => findings.extend(classify_text(text).map(|kind| Finding { field: path.clone(), kind })),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                path.push_str(&format!("[{index}]"));
                scan_value(path, item, findings);
                path.truncate(path_length);
            }
        }
        Value::Object(fields) => {
            for (key, item) in fields {
                if findings.len() >= MAX_FINDINGS {
                    break;
                }
                findings.extend(classify_text(key).map(|kind| Finding { field: path.clone(), kind }));
                path.extend([".", &key[..key.floor_char_boundary(64)]]);
                scan_value(path, item, findings);
                path.truncate(path_length);
            }
        }
        _ => {}
    }
}

/// Scans every key and string of a card, at any depth.
pub fn scan_card(field: &str, card: &Value) -> Vec<Finding> {
    let mut findings = Vec::new();
    scan_value(&mut field.into(), card, &mut findings);
    findings
}
