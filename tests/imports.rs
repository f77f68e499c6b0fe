//! Imports run one way: down the layers, and in no circle. A parent module and its own children may
//! use each other. Code under `#[cfg(test)]` may use anything.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use syn::{Attribute, Item, ItemUse, UseTree, visit::Visit};

use crate::harness::project;

/// A module imports only those before it, and of `gateway` and `providers` neither the other.
const LAYERS: &str = "common proto process watch telemetry client providers \
    gateway/budget gateway/json gateway/expression gateway/config gateway/schema gateway/shutdown \
    gateway/transport \
    gateway/auth gateway/db gateway/metrics \
    gateway/catalog \
    gateway/upstream \
    gateway/cluster \
    gateway/call \
    gateway/features \
    gateway/api \
    gateway/app";

/// From the crate's root.
type ModulePath = Vec<String>;
type Graph = BTreeMap<ModulePath, BTreeSet<ModulePath>>;

#[derive(Default)]
struct Module {
    children: Vec<String>,
    /// Each path as it is written, with the name that a `use` gives it.
    paths: Vec<(Option<String>, Vec<String>)>,
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let lists = attributes.iter().filter_map(|it| it.meta.require_list().ok());
    lists.into_iter().any(|it| it.path.is_ident("cfg") && it.tokens.to_string() == "test")
}

impl Module {
    fn add(&mut self, tree: &UseTree, mut path: Vec<String>) {
        let (name, alias) = match tree {
            UseTree::Path(it) => {
                path.push(it.ident.to_string());
                return self.add(&it.tree, path);
            }
            UseTree::Group(it) => return it.items.iter().for_each(|it| self.add(it, path.clone())),
            UseTree::Glob(_) => return self.paths.push((None, path)),
            UseTree::Name(it) => (&it.ident, None),
            UseTree::Rename(it) => (&it.ident, Some(it.rename.to_string())),
        };
        path.extend((name != "self").then(|| name.to_string()));
        self.paths.push((alias.or(path.last().cloned()), path));
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Mod(it) if is_for_tests(&it.attrs) => {}
            Item::Mod(it) if it.content.is_none() => self.children.push(it.ident.to_string()),
            _ => syn::visit::visit_item(self, item),
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add(&item.tree, Vec::new());
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push((None, path.segments.iter().map(|it| it.ident.to_string()).collect()));
        }
        syn::visit::visit_path(self, path);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

struct Crate(BTreeMap<ModulePath, Module>);

impl Crate {
    fn read(folder: &str, root_file: &str) -> Self {
        let (mut modules, mut unread) = (BTreeMap::new(), vec![ModulePath::new()]);
        while let Some(path) = unread.pop() {
            let base = project().join(folder).join(path.join("/"));
            let files = match path.is_empty() {
                true => vec![base.join(root_file)],
                false => vec![base.with_extension("rs"), base.join("mod.rs")],
            };
            let text = files.iter().find_map(|it| fs::read_to_string(it).ok()).unwrap();
            let mut module = Module::default();
            module.visit_file(&syn::parse_file(&text).unwrap());
            unread.extend(
                module.children.iter().map(|it| [&path[..], std::slice::from_ref(it)].concat()),
            );
            modules.insert(path, module);
        }
        Self(modules)
    }

    /// The module that defines what `path` names in `from`, through any re-exports.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<ModulePath> {
        let (first, module) = (path.first()?, &self.0[from]);
        if !(["crate", "self", "super"].contains(&&**first) || module.children.contains(first)) {
            return None;
        }
        let mut here = from.to_vec();
        for (index, name) in path.iter().enumerate() {
            match name.as_str() {
                "crate" => here.clear(),
                "self" => {}
                "super" => drop(here.pop()),
                _ if self.0[&here].children.contains(name) => here.push(name.clone()),
                _ => {
                    let mut uses = self.0[&here].paths.iter();
                    let used = uses.find(|it| it.0.as_ref() == Some(name));
                    let further = used.map(|it| [&it.1[..], &path[index + 1..]].concat());
                    return further.and_then(|it| self.resolve(&here, &it)).or(Some(here));
                }
            }
        }
        Some(here)
    }

    /// Without the imports between a module and its ancestors.
    fn imports(&self) -> Graph {
        let of = |from: &ModulePath, module: &Module| {
            let targets = module.paths.iter().filter_map(|it| self.resolve(from, &it.1));
            targets.filter(|to| !to.starts_with(from) && !from.starts_with(to)).collect()
        };
        self.0.iter().map(|(path, module)| (path.clone(), of(path, module))).collect()
    }
}

/// Each import that lies on a circle, between the two files or folders that are siblings.
fn circles(imports: &Graph) -> Vec<String> {
    let mut siblings = Graph::new();
    for (from, to) in imports.iter().flat_map(|(from, all)| all.iter().map(move |to| (from, to))) {
        let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
        siblings.entry(from[..=shared].into()).or_default().insert(to[..=shared].into());
    }
    let leads_to = |start: &ModulePath, end: &ModulePath| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![start]);
        while let Some(it) = next.pop() {
            next.extend(siblings.get(it).into_iter().flatten().filter(|it| seen.insert(*it)));
        }
        seen.contains(end)
    };
    let edges = siblings.iter().flat_map(|(from, all)| all.iter().map(move |to| (from, to)));
    let circular = edges.filter(|(from, to)| leads_to(to, from));
    circular.map(|(from, to)| format!("{} imports {}", from.join("/"), to.join("/"))).collect()
}

#[test]
fn no_module_imports_a_later_layer() {
    let layer = |path: &ModulePath| {
        let is_in = |layer: &str| (path.join("/") + "/").starts_with(&format!("{layer}/"));
        LAYERS.split_whitespace().position(is_in).unwrap_or_else(|| panic!("{path:?} has no layer"))
    };
    let imports = Crate::read("", "lib.rs").imports();
    assert!(imports.values().flatten().count() > 500);
    for (from, targets) in imports.iter().filter(|it| *it.0 != ["gateway"]) {
        for to in targets {
            let crosses = from[0] == "gateway" && to[0] == "providers";
            assert!(layer(to) <= layer(from) && !crosses, "{from:?} imports {to:?}");
        }
    }
}

#[test]
fn no_files_or_folders_import_each_other_in_a_circle() {
    for (folder, root_file) in [("", "lib.rs"), ("cli", "main.rs")] {
        assert_eq!(circles(&Crate::read(folder, root_file).imports()), [""; 0]);
    }
}

#[test]
fn a_circle_between_folders_is_found() {
    let path = |text: &str| Vec::from_iter(text.split('/').map(String::from));
    let imports = [("a/x", "b/y"), ("b/z", "a/w"), ("c", "a/x")];
    let imports = imports.map(|(from, to)| (path(from), BTreeSet::from([path(to)])));
    assert_eq!(circles(&imports.into()), ["a imports b", "b imports a"]);
}
