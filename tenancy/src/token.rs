//! Plain names, which need no escapes wherever they are written.

/// Whether it is not empty, and has only ASCII letters, digits and these `marks`.
pub fn is_token<const N: usize>(text: &[u8], marks: &[u8; N]) -> bool {
    // With no early exit, this is checked many bytes at a time.
    let fits = |byte: u8| {
        marks.iter().fold(byte.is_ascii_alphanumeric(), |any, allowed| any | (byte == *allowed))
    };
    text.iter().fold(!text.is_empty(), |all, byte| all & fits(*byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_has_only_its_own_characters() {
        let fitting: Vec<_> =
            (0..=255).filter(|byte| is_token(&[b'a', *byte, b'a'], b"-.")).collect();
        let expected = [b'-'..=b'.', b'0'..=b'9', b'A'..=b'Z', b'a'..=b'z'].into_iter().flatten();
        assert_eq!(fitting, Vec::from_iter(expected));
        assert!(!is_token(b"", b"-."));
    }
}
