//! Imports go one way.

use std::{collections::BTreeSet, fs, path::Path};

use syn::{UseTree, visit::Visit};

/// A module may import from those on earlier lines alone.
const LAYERS: [&[&str]; 8] = [
    &["failure", "Failure", "Result", "logging"],
    &["sys"],
    &["platform"],
    &["engine"],
    &["steps", "join"],
    &["boot"],
    &["cli"],
    &["lib", "main"],
];

/// Each import of the crate's own in one file, as a path from the crate's root.
struct Imports {
    module: Vec<String>,
    found: BTreeSet<Vec<String>>,
}

impl Imports {
    fn add(&mut self, written: Vec<String>) {
        let ups = written.iter().take_while(|name| *name == "super").count();
        match &written[..] {
            [first, rest @ ..] if first == "crate" => self.found.insert(rest.into()),
            _ if ups > 0 => self.found.insert([&self.module[..self.module.len() - ups], &written[ups..]].concat()),
            _ => false,
        };
    }

    fn walk(&mut self, above: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [above, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.walk(&with(&path.ident), &path.tree),
            UseTree::Group(group) => group.items.iter().for_each(|item| self.walk(above, item)),
            UseTree::Name(syn::UseName { ident }) | UseTree::Rename(syn::UseRename { ident, .. }) => {
                self.add(with(ident))
            }
            UseTree::Glob(_) => self.add(above.into()),
        }
    }
}

impl Visit<'_> for Imports {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.walk(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }

    /// An inline module holds tests.
    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}
}

#[test]
fn no_module_imports_from_a_later_layer_and_no_step_from_another() {
    let (source, mut count) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), 0);
    let layer = |name: &String| LAYERS.iter().position(|names| names.contains(&name.as_str())).expect(name);
    for file in glob::glob(&format!("{}/**/*.rs", source.display())).unwrap().map(Result::unwrap) {
        let name = file.strip_prefix(&source).unwrap().with_extension("");
        let module = name.iter().map(|part| part.to_str().unwrap().into()).filter(|part| part != "mod").collect();
        let mut imports = Imports { module, found: BTreeSet::new() };
        imports.visit_file(&syn::parse_file(&fs::read_to_string(&file).unwrap()).unwrap());
        let module = &imports.module;
        for import in imports.found.iter().filter(|import| !import.is_empty()) {
            let own = if module[0] == "steps" { module.len().min(2) } else { 1 };
            let is_allowed = import.starts_with(&module[..own]) || layer(&import[0]) < layer(&module[0]);
            assert!(is_allowed, "{} imports {}", module.join("::"), import.join("::"));
            count += 1;
        }
    }
    assert!(count > 100, "only {count} imports were found");
}
