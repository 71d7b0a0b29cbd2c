//! Checks the module dependencies against ARCHITECTURE.md.

use std::fs;
use std::path::{Path, PathBuf};

fn get_repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The first column of the table under `heading`, top to bottom.
fn list_modules(heading: &str) -> Vec<String> {
    let page = fs::read_to_string(get_repository_root().join("ARCHITECTURE.md")).unwrap();
    let table = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    table.lines().filter_map(|line| line.strip_prefix("| `")?.split(['/', '.']).next()).map(String::from).collect()
}

fn list_files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| list_files(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

/// Each source file's module, path and text.
fn read_sources() -> Vec<(String, PathBuf, String)> {
    let source = get_repository_root().join("src");
    let entries =
        list_files(source.clone()).into_iter().filter(|path| path.extension().is_some_and(|kind| kind == "rs"));
    let entries = entries.map(|path| {
        let first = path.strip_prefix(&source).unwrap().iter().next().unwrap();
        (first.to_str().unwrap().trim_end_matches(".rs").to_owned(), path.clone(), fs::read_to_string(path).unwrap())
    });
    entries.filter(|(module, ..)| !["lib", "main", "test_api", "testing"].contains(&module.as_str())).collect()
}

/// The first path segment after each occurrence of `prefix` in `text`.
fn list_imports<'a>(text: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    let paths = text.split(prefix).skip(1).flat_map(|remaining| match remaining.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').collect(),
        None => vec![remaining],
    });
    paths.filter_map(|path| path.trim().split(|character: char| !character.is_alphanumeric()).next())
}

fn find_index(modules: &[String], module: &str) -> usize {
    let index = modules.iter().position(|listed| listed == module);
    index.unwrap_or_else(|| panic!("{module} is missing from ARCHITECTURE.md"))
}

/// Each file in a submodule of `migration`, with that submodule and its depth below `migration`.
fn read_migration_sources() -> Vec<(String, usize, PathBuf, String)> {
    let root = get_repository_root().join("src/migration");
    let sources = read_sources().into_iter().filter_map(|(_, path, text)| {
        let segments =
            Vec::from_iter(path.strip_prefix(&root).ok()?.iter().map(|name| name.to_str().unwrap().to_owned()));
        let depth = segments.len() - usize::from(path.ends_with("mod.rs"));
        (depth > 0).then(|| (segments[0].clone(), depth, path, text))
    });
    sources.collect()
}

#[test]
fn imports_follow_the_documented_module_order() {
    let modules = list_modules("Modules");
    for (module, path, text) in read_sources() {
        let higher_modules = &modules[..find_index(&modules, &module)];
        for import in list_imports(&text, "crate::") {
            assert!(!higher_modules.iter().any(|higher| higher == import), "{} imports {import}", path.display());
        }
    }
}

/// An import of one of `migration`'s re-exports fails too, since it could hide a cycle.
#[test]
fn imports_in_migration_follow_the_documented_order() {
    let modules = list_modules("Migration modules");
    for (module, depth, path, text) in read_migration_sources() {
        let (allowed, relative_root) =
            (&modules[find_index(&modules, &module)..], format!("use {}", "super::".repeat(depth)));
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for import in list_imports(code, "crate::migration::").chain(list_imports(code, &relative_root)) {
            assert!(allowed.iter().any(|lower| lower == import), "{} imports {import}", path.display());
        }
    }
}

#[test]
fn execution_reads_no_strategy() {
    let is_execution = |module: &str| ["executor", "steps", "queries"].contains(&module);
    for (.., path, text) in read_migration_sources().into_iter().filter(|(module, ..)| is_execution(module)) {
        assert!(!text.contains(".strategy") && !text.contains("Strategy"), "{} reads a strategy", path.display());
    }
}

#[test]
fn only_one_module_imports_rdkafka_and_only_two_print() {
    for (module, path, text) in read_sources() {
        let code = text.split("#[cfg(test)]").next().unwrap().lines().filter(|line| !line.trim().starts_with("//"));
        let contains_text = |fragment: &str| code.clone().any(|line| line.contains(fragment));
        assert!(module == "kafka" || !contains_text("rdkafka::"), "{} imports rdkafka", path.display());
        assert!(module == "cli" || module == "output" || !contains_text("println!"), "{} prints", path.display());
    }
}
