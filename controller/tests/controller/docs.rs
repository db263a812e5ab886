//! The manual names every key.

#[test]
fn the_reference_has_every_key() {
    let reference = [include_str!("../../../docs/fleet-file.md"), include_str!("../../../docs/node.md")].concat();
    let quoted: Vec<&str> = reference.split('`').skip(1).step_by(2).collect();
    let words: Vec<&str> = quoted.iter().flat_map(|text| text.split(['.', '[', ']', ' '])).collect();
    let mut missing = nodeprep::fleet::key_paths();
    missing.retain(|path| !words.contains(&path.rsplit('.').next().unwrap()));
    assert_eq!(missing, [""; 0]);
}
