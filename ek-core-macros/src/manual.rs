//! Puts the manual's pages into rustdoc, where each is a module of `ek_core::manual`.

use std::path::Path;

use proc_macro2::{Span, TokenStream};
use quote::ToTokens;

pub(crate) fn expand(module: &str) -> TokenStream {
    let file = format!("docs/{}.md", module.replace('_', "-"));
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    // A packaged crate has no such folder.
    if !repository.join("docs").is_dir() {
        return format!("This page is `{file}` in the repository.").to_token_stream();
    }
    match std::fs::read_to_string(repository.join(&file)) {
        Ok(page) => for_rustdoc(&page).to_token_stream(),
        Err(error) => {
            syn::Error::new(Span::call_site(), format!("{file}: {error}")).into_compile_error()
        }
    }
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
