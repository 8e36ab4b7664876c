//! Counts the parts of a JSON text without reading it into memory.

/// Every value but the first follows a `{`, a `[` or a comma. Those in strings do not count.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Census {
    pub maps: usize,
    pub lists: usize,
    pub commas: usize,
}

impl Census {
    pub fn of(json: &[u8]) -> Self {
        let (mut census, mut bytes, mut quoted) = (Self::default(), json.iter(), false);
        while let Some(byte) = bytes.next() {
            match (byte, quoted) {
                (b'"', _) => quoted = !quoted,
                (b'\\', true) => drop(bytes.next()),
                (b'{', false) => census.maps += 1,
                (b'[', false) => census.lists += 1,
                (b',', false) => census.commas += 1,
                _ => {}
            }
        }
        census
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_neither_count_nor_hide_what_follows() {
        let json = br#"{"a": "{[,\"{", "b\\": [{}, []]}"#;
        assert_eq!(Census::of(json), Census { maps: 2, lists: 2, commas: 2 });
    }
}
