//! The docs' links lead somewhere, and every page can be found.

use std::fs;
use std::path::{Path, PathBuf};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn docs() -> Vec<PathBuf> {
    let files = fs::read_dir(in_repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

/// A page without its blocks of code.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// As GitHub makes it.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
    words.chars().filter(|&c| c.is_alphanumeric() || c == '-' || c == '_').collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let others = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "examples/README.md"];
    let mut broken = Vec::new();
    for page in docs().into_iter().chain(others.map(in_repository)) {
        let text = prose(&page);
        let links = text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading =
                || prose(&target).lines().any(|it| it.starts_with('#') && anchor(it) == heading);
            if !target.exists() || !(heading.is_empty() || has_heading()) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn every_page_is_in_the_index_and_in_rustdoc() {
    let [readme, manual] =
        ["README.md", "ek-core/src/manual.rs"].map(|it| prose(&in_repository(it)));
    for page in docs() {
        let name = page.file_stem().unwrap().to_str().unwrap();
        assert!(readme.contains(&format!("(docs/{name}.md)")), "the README lacks {name}");
        let is_for_users = name != "architecture";
        let mut words = manual.split([' ', '\n', ',', '(', ')']);
        assert_eq!(words.any(|it| it == name.replace('-', "_")), is_for_users, "{name}");
    }
}
