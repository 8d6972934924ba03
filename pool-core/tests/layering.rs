//! The lifecycle's modules depend on each other in one direction only.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// Lowest first. A module may name only those before it, and those that are not listed.
#[rustfmt::skip]
const LAYERS: &[&str] = &[
    "sync", "clock", "scheduler", "queue", "definition", "text_cache", "session", "catalog", "filter",
    "context", "connect", "connection", "pool", "driver",
];

/// A module that is not listed, such as `config`, may name none from this one up.
const FIRST_PRIVATE: &str = "context";

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => {
            Vec::from_iter(path.extension().is_some_and(|it| it == "rs").then(|| path.into()))
        }
    }
}

/// The top-level modules that `code` names through `crate::`, outside comments.
fn named(code: &str) -> BTreeSet<String> {
    let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
    let code = lines.collect::<Vec<_>>().join("\n");
    let is_in_name = |letter: char| letter.is_alphanumeric() || letter == '_';
    let paths = code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(group) => group.split('}').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    let first_names =
        paths.map(|path| path.trim().split(|letter| !is_in_name(letter)).next().unwrap());
    // These two are the crate root's names for what is in `pool`.
    first_names
        .map(|name| if matches!(name, "Pool" | "pools") { "pool" } else { name }.into())
        .collect()
}

#[test]
fn names_are_found_in_paths_and_groups() {
    let code =
        "use crate::connect::Opened;\n/// [`crate::driver`]\nuse crate::{\n Pool, queue::Queue};";
    assert_eq!(Vec::from_iter(named(code)), ["connect", "pool", "queue"]);
}

#[test]
fn no_module_names_one_above_it() {
    let layer = |module: &str| LAYERS.iter().position(|listed| *listed == module);
    let (mut modules, mut wrong) = (BTreeSet::new(), Vec::new());
    for file in files(&source()) {
        let path = file.strip_prefix(source()).unwrap();
        let module = Path::new(path.iter().next().unwrap()).file_stem().unwrap().to_str().unwrap();
        let first_forbidden = layer(module).map_or(layer(FIRST_PRIVATE), |own| Some(own + 1));
        let names = named(&fs::read_to_string(&file).unwrap()).into_iter();
        let above = names.filter(|name| layer(name) >= first_forbidden);
        wrong.extend(above.map(|name| format!("{} names {name}", path.display())));
        modules.insert(module.to_owned());
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert!(LAYERS.iter().all(|listed| modules.contains(*listed)), "{modules:?}");
}
