//! Text that needs care: what others chose, which must not act on a terminal or a spreadsheet, and secrets.

use std::{borrow::Cow, io::Write};

/// Escapes all but printable ASCII in the JSON from `start` on. Its meaning stays the same.
pub fn ascii_json(json: &mut Vec<u8>, start: usize) {
    if json[start..].iter().all(|byte| matches!(byte, b' '..=b'~')) {
        return;
    }
    let rest = json.split_off(start);
    for c in String::from_utf8_lossy(&rest).chars() {
        match c {
            ' '..='~' => json.push(c as u8),
            // These can stand only between tokens.
            '\t' | '\r' | '\n' => json.push(b' '),
            _ => c.encode_utf16(&mut [0; 2]).iter().for_each(|unit| {
                let _ = write!(json, "\\u{unit:04x}");
            }),
        }
    }
}

/// Spells out control characters and invisible ones.
pub fn visible(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.into();
    }
    let show =
        |c: char| if matches!(c, ' '..='~') { c.to_string() } else { c.escape_debug().to_string() };
    text.chars().map(show).collect()
}

/// A spreadsheet takes a cell that starts with one of these for a formula.
pub fn cell(text: &str) -> Cow<'_, str> {
    let text = visible(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{text}").into()
    } else {
        text
    }
}

/// 256 random bits.
pub fn random_hex() -> anyhow::Result<String> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes)?;
    Ok(const_hex::encode(bytes))
}

/// A secret as it was meant, without what an editor or `echo` puts around it.
pub fn secret(file: &str) -> &str {
    file.trim_start_matches('\u{feff}').trim()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const HOSTILE: &str = "a\u{1b}[2J\u{7f}\u{9b}\u{202e}\n\"\\ é 😀";

    #[test]
    fn escaped_json_is_ascii_and_means_the_same() {
        let mut line = json!([HOSTILE]).to_string().into_bytes();
        ascii_json(&mut line, 0);
        assert!(line.iter().all(|byte| matches!(byte, b' '..=b'~')));
        assert_eq!(serde_json::from_slice::<Value>(&line).unwrap(), json!([HOSTILE]));
    }

    #[test]
    fn text_stays_text() {
        assert_eq!(visible(HOSTILE), r#"a\u{1b}[2J\u{7f}\u{9b}\u{202e}\n"\ é 😀"#);
        assert_eq!([cell(" =1"), cell("\t=1"), cell("a=1")], ["' =1", r"\t=1", "a=1"]);
    }
}
