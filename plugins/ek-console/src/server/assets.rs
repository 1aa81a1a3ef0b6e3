//! The page's files, which are part of the binary.

macro_rules! files {
    ($($path:literal),*) => {
        &[$(($path, include_str!(concat!("../../page/", $path)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "index.html",
    "icon.svg",
    "style.css",
    "chart.js",
    "details.js",
    "format.js",
    "graph.js",
    "log.js",
    "main.js",
    "table.js",
    "thinning.js",
    "vendor/dagre.js",
    "vendor/preact.js",
    "vendor/uplot.css",
    "vendor/uplot.js"
];

/// A file's media type and its text.
pub(super) fn find(path: &str) -> Option<(&'static str, &'static str)> {
    let path = if path.is_empty() { "index.html" } else { path };
    let &(_, text) = FILES.iter().find(|(name, _)| *name == path)?;
    let media_type = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some((media_type, text))
}
