//! The YAML of kubelet, cloud-init and nodeadm.

use serde_json::Value;

/// One document, or `None` if it is not that. No error is given, since one could quote a key.
pub fn parse(bytes: &[u8]) -> Option<Value> {
    let mut document: yaml_serde::Value = yaml_serde::from_slice(bytes).ok()?;
    document.apply_merge().ok()?;
    serde_json::to_value(document).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::parse;

    #[test]
    fn a_document_is_read_as_people_and_programs_write_it() {
        for text in [
            "a:\n  b: 1\n",
            "\u{feff}a:\r\n  b: 1\r\n",
            "{\n\t\"a\": {\"b\": 1}\n}",
            "---\na:\n  <<: {b: 1}\n",
        ] {
            assert_eq!(
                parse(text.as_bytes()),
                Some(json!({"a": {"b": 1}})),
                "{text}"
            );
        }
        assert_eq!(parse(b"# nothing\n"), Some(json!(null)));
        for text in ["a: 1\n---\nb: 2\n", "a: [", "a: 1\na: 2\n"] {
            assert_eq!(parse(text.as_bytes()), None, "{text}");
        }
    }
}
