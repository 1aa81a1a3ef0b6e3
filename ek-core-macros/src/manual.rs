//! Puts the manual's pages into rustdoc, where each is a module of `ek_core::manual`.

use proc_macro2::TokenStream;
use quote::ToTokens;

pub(crate) fn expand(module: &str) -> TokenStream {
    let file = format!("docs/{}.md", module.replace('_', "-"));
    // A packaged crate has no such folder.
    let text = match std::fs::read_to_string(format!("{}/../{file}", env!("CARGO_MANIFEST_DIR"))) {
        Ok(page) => for_rustdoc(&page),
        Err(_) => format!("This page is `{file}` in the repository."),
    };
    text.to_token_stream()
}

fn for_rustdoc(page: &str) -> String {
    let mut text = String::new();
    let mut is_code = false;
    for line in page.lines().filter(|line| !line.starts_with("![")) {
        is_code ^= line.starts_with("```");
        text += &if is_code { line.to_owned() } else { with_links_moved(line) };
        text.push('\n');
    }
    text
}

/// A link to another page goes to its module. One to any other file of the repository becomes plain text.
fn with_links_moved(mut line: &str) -> String {
    let mut moved = String::new();
    while let Some((before, rest)) = line.split_once("](")
        && let Some((before, label)) = before.rsplit_once('[')
        && let Some((target, rest)) = rest.split_once(')')
    {
        moved += before;
        moved += &match target.split_once(".md") {
            _ if target.starts_with('#') || target.contains("://") => {
                format!("[{label}]({target})")
            }
            Some((page, anchor)) if !page.contains('/') => {
                format!("[{label}](crate::manual::{}{anchor})", page.replace('-', "_"))
            }
            _ => label.to_owned(),
        };
        line = rest;
    }
    moved + line
}
