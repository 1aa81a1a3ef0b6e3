//! Lists the docs' pages as doctests, and puts each step of the tutorial together as a whole program.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_DOCS").is_none() {
        return Ok(());
    }
    println!("cargo::rerun-if-changed=../docs");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut pages = vec![root.join("README.md")];
    for entry in fs::read_dir(root.join("docs"))? {
        pages.push(entry?.path());
    }

    let mut modules = String::new();
    for mut page in pages.into_iter().filter(|it| it.extension().is_some_and(|it| it == "md")) {
        let name = page
            .file_stem()
            .ok_or("a page has no name")?
            .to_string_lossy()
            .replace('-', "_")
            .to_lowercase();
        if name == "tutorial" {
            let steps = steps(&fs::read_to_string(&page)?);
            page = out.join("tutorial.md");
            fs::write(&page, steps)?;
        }
        writeln!(modules, "#[doc = include_str!({page:?})] mod {name} {{}}")?;
    }
    Ok(fs::write(out.join("docs.rs"), modules)?)
}

/// A doctest for each `main` or test, with all the other code that comes before it. Each runs in a folder
/// of its own, which has the latest settings as `shop.toml`.
fn steps(tutorial: &str) -> String {
    let (mut items, mut settings, mut steps) = (String::new(), "", String::new());
    for block in tutorial.split("```").skip(1).step_by(2) {
        let (language, code) = block.split_once('\n').expect("a block has lines");
        let (function, call) = match code.strip_prefix("#[test]\nfn ") {
            _ if language == "toml" => {
                settings = code;
                continue;
            }
            _ if language != "rust" => continue,
            Some(test) => {
                (format!("fn step{}", &test[test.find('(').expect("it is a function")..]), "step()")
            }
            None if code.starts_with("fn main") => {
                (code.replacen("main", "step", 1), "step().unwrap()")
            }
            None => {
                items += code;
                continue;
            }
        };
        steps += &format!(
            "```rust,standalone_crate\n{items}{function}
fn main() {{
    let folder = tempfile::tempdir().unwrap();
    std::env::set_current_dir(&folder).unwrap();
    std::fs::write(\"shop.toml\", {settings:?}).unwrap();
    {call};
}}\n```\n"
        );
    }
    assert!(!steps.is_empty(), "the tutorial has no `main`");
    steps
}
