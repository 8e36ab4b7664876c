//! Reads manifests as kubectl does: a stream of JSON values if it is one, and otherwise YAML 1.1.

use serde_json::Value;

/// A node of a few bytes takes hundreds in memory, so YAML may have only `nodes` of them, aliases
/// expanded.
pub fn documents(text: &str, nodes: usize) -> Result<Vec<Value>, serde_saphyr::Error> {
    let json = serde_json::Deserializer::from_str(text).into_iter().collect::<Result<_, _>>();
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        // A snippet could show a credential.
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_documents: usize::MAX,
            max_events: 2 * nodes + 100,
            max_nodes: nodes + 100,
            max_total_scalar_bytes: (16 * text.len()).min(text.len() + 64 * nodes),
            enforce_alias_anchor_ratio: false,
        },
    };
    json.or_else(|_| serde_saphyr::from_multiple_with_options(text, options))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aliases_cannot_blow_a_small_text_up() {
        let aliases = |count| vec!["*a"; count].join(",");
        for value in ["x".repeat(1000), format!("[{}]", vec!["1"; 500].join(","))] {
            let parses = |count| {
                let text = format!("a: &a {value}\nb: [{}]", aliases(count));
                documents(&text, text.len()).is_ok()
            };
            assert!(parses(1) && !parses(300));
        }
    }
}
