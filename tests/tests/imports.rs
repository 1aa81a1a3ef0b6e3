//! No source files import each other in a cycle, and ek-core's modules import only downwards.
//!
//! A file imports another when a `use` or a path in its code leads to an item defined there.
//! Re-exports in a `mod.rs` or `lib.rs` are followed, and are not imports themselves. Method calls
//! are not seen, since that would need types.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Expr, Item, ItemMod, ItemUse, Lit, UseTree, Visibility};

/// The segments of a path. A module is known by its path from `crate`.
type Segments = Vec<String>;
/// The files that each file imports, all relative to the crate's `src`.
type Graph = BTreeMap<PathBuf, BTreeSet<PathBuf>>;

#[derive(Default)]
struct Module {
    path: Segments,
    file: PathBuf,
    /// The folder that holds the files of its child modules.
    folder: PathBuf,
    defined: BTreeSet<String>,
    /// The names that `use` brings in, with their paths. A glob has the name `*`.
    imported: Vec<(String, Segments)>,
    /// Every path that it depends on.
    mentioned: Vec<Segments>,
}

impl Module {
    fn is_facade(&self) -> bool {
        self.file.ends_with("mod.rs") || self.file.ends_with("lib.rs")
    }

    fn add_use(&mut self, tree: &UseTree, prefix: &[String], is_reexport: bool) {
        let (last, name) = match tree {
            UseTree::Path(it) => {
                return self.add_use(&it.tree, &join(prefix, &it.ident), is_reexport);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(tree, prefix, is_reexport);
                }
                return;
            }
            UseTree::Name(it) if it.ident == "self" => ("self".into(), prefix.last().cloned()),
            UseTree::Name(it) => (it.ident.to_string(), None),
            UseTree::Rename(it) => (it.ident.to_string(), Some(it.rename.to_string())),
            UseTree::Glob(_) => ("self".into(), Some("*".into())),
        };
        let path = join(prefix, &last);
        if !is_reexport {
            self.mentioned.push(path.clone());
        }
        self.imported.push((name.unwrap_or(last), path));
    }

    /// Finds the paths of two or more segments in a macro's tokens, which syn does not parse.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let mut paths: Vec<Segments> = Vec::new();
        let mut colons = 0;
        for token in tokens {
            match (&token, paths.last_mut()) {
                (TokenTree::Ident(name), Some(path)) if colons == 2 => path.push(name.to_string()),
                (TokenTree::Ident(name), _) => paths.push(vec![name.to_string()]),
                (TokenTree::Group(group), _) => self.add_tokens(group.stream()),
                _ => {}
            }
            let is_colon = matches!(token, TokenTree::Punct(it) if it.as_char() == ':');
            colons = if is_colon { colons + 1 } else { 0 };
        }
        self.mentioned.extend(paths.into_iter().filter(|path| path.len() > 1));
    }
}

impl Visit<'_> for Module {
    /// A child module is read as a module of its own.
    fn visit_item_mod(&mut self, _: &ItemMod) {}

    fn visit_item_use(&mut self, item: &ItemUse) {
        let is_reexport = self.is_facade() && !matches!(item.vis, Visibility::Inherited);
        self.add_use(&item.tree, &[], is_reexport);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.mentioned.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        self.add_tokens(tokens.clone());
    }
}

fn join(path: &[String], last: impl ToString) -> Segments {
    [path, &[last.to_string()]].concat()
}

fn name_of(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(it) => &it.ident,
        Item::Enum(it) => &it.ident,
        Item::Fn(it) => &it.sig.ident,
        Item::Macro(it) => it.ident.as_ref()?,
        Item::Static(it) => &it.ident,
        Item::Struct(it) => &it.ident,
        Item::Trait(it) => &it.ident,
        Item::Type(it) => &it.ident,
        Item::Union(it) => &it.ident,
        _ => return None,
    };
    Some(name.to_string())
}

fn path_attribute(item: &ItemMod) -> Option<String> {
    let attr = item.attrs.iter().find(|attr| attr.path().is_ident("path"))?;
    let Expr::Lit(value) = &attr.meta.require_name_value().ok()?.value else { return None };
    let Lit::Str(text) = &value.lit else { return None };
    Some(text.value())
}

/// Adds `module` and all below it to `modules`. Only an inline module comes with its items.
fn read(src: &Path, mut module: Module, inline: Option<&[Item]>, modules: &mut Vec<Module>) {
    let items = inline.map(<[Item]>::to_vec).unwrap_or_else(|| {
        let file = src.join(&module.file);
        let text = fs::read_to_string(&file).unwrap_or_else(|error| panic!("{file:?}: {error}"));
        syn::parse_file(&text).unwrap_or_else(|error| panic!("{file:?}: {error}")).items
    });
    for item in &items {
        module.defined.extend(name_of(item));
        module.visit_item(item);
        let Item::Mod(item) = item else { continue };
        let content = item.content.as_ref().map(|(_, items)| items.as_slice());
        let base = if inline.is_some() { &module.folder } else { module.file.parent().unwrap() };
        let folder = module.folder.join(item.ident.to_string());
        let (file, folder) = match path_attribute(item).map(|path| base.join(path)) {
            given if content.is_some() => (module.file.clone(), given.unwrap_or(folder)),
            Some(file) => (file.clone(), file.parent().unwrap().to_owned()),
            None if src.join(&folder).join("mod.rs").exists() => (folder.join("mod.rs"), folder),
            None => (folder.with_extension("rs"), folder),
        };
        let path = join(&module.path, &item.ident);
        read(src, Module { path, file, folder, ..Module::default() }, content, modules);
    }
    modules.push(module);
}

#[derive(Clone, Copy)]
enum Target<'a> {
    Module(&'a Module),
    /// An item, by the file that defines it.
    Item(&'a Path),
}

/// How many `use` declarations are followed in a row. One may name itself, as `use inventory;` does.
const MOST_HOPS: u32 = 8;

/// What `path` means in the module `from`, or `None` if it is nothing in this crate.
fn resolve<'a>(
    all: &'a [Module],
    from: &'a Module,
    path: &[String],
    hops: u32,
) -> Option<Target<'a>> {
    let module = |path: &[String]| all.iter().find(|it| it.path == path).map(Target::Module);
    let mut target = Target::Module(from);
    for (at, name) in path.iter().enumerate() {
        let Target::Module(scope) = target else { break };
        let is_last = at + 1 == path.len();
        let child = module(&join(&scope.path, name));
        target = match name.as_str() {
            "crate" => module(&[])?,
            "self" => target,
            "super" => module(scope.path.split_last()?.1)?,
            // A function may have the name of a module, but only the module can lead further.
            _ if !is_last && child.is_some() => child?,
            _ if scope.defined.contains(name) => Target::Item(&scope.file),
            _ if child.is_some() => child?,
            _ if at > 0 && !scope.is_facade() => Target::Item(&scope.file),
            _ => follow_use(all, scope, name, hops + 1)?,
        };
    }
    Some(target)
}

fn follow_use<'a>(
    all: &'a [Module],
    scope: &'a Module,
    name: &str,
    hops: u32,
) -> Option<Target<'a>> {
    if hops > MOST_HOPS {
        return None;
    }
    let named = |wanted| scope.imported.iter().filter(move |(name, _)| name == wanted);
    let direct = named(name).find_map(|(_, path)| resolve(all, scope, path, hops));
    direct.or_else(|| named("*").find_map(|(_, path)| resolve(all, scope, &join(path, name), hops)))
}

fn graph(src: &Path) -> Graph {
    let mut modules = Vec::new();
    read(src, Module { file: "lib.rs".into(), ..Module::default() }, None, &mut modules);
    let mut graph = Graph::new();
    for module in &modules {
        let imports = graph.entry(module.file.clone()).or_default();
        for path in &module.mentioned {
            if let Some(Target::Item(file)) = resolve(&modules, module, path, 0)
                && file != module.file
            {
                imports.insert(file.to_owned());
            }
        }
    }
    graph
}

/// A path as it reads on every system.
fn shown(file: &Path) -> String {
    file.to_string_lossy().replace('\\', "/")
}

/// Short cycles, as `a.rs -> b.rs -> a.rs`, which together name every file that is in one.
fn cycles(graph: &Graph) -> Vec<String> {
    let mut cycles = Vec::new();
    let mut reported = BTreeSet::new();
    for start in graph.keys() {
        let mut seen = BTreeSet::new();
        let mut trails = VecDeque::from([vec![start]]);
        while !reported.contains(start)
            && let Some(trail) = trails.pop_front()
        {
            let last = trail[trail.len() - 1];
            if last == start && trail.len() > 1 {
                let names: Vec<_> = trail.iter().map(|file| shown(file)).collect();
                cycles.push(names.join(" -> "));
                reported.extend(trail);
            } else if seen.insert(last) {
                trails.extend(graph[last].iter().map(|next| [&trail[..], &[next]].concat()));
            }
        }
    }
    cycles
}

/// What breaks the layers in the table of `architecture`, whose top row is the highest.
fn layer_violations(graph: &Graph, architecture: &str) -> Vec<String> {
    let section = architecture.lines().skip_while(|line| *line != "## Inside ek-core").skip(1);
    let table = section
        .skip_while(|line| !line.starts_with(['|', '#']))
        .take_while(|line| line.starts_with('|'));
    // The crate's root is above every layer.
    let mut rows = BTreeMap::from([("lib", 0)]);
    for (row, line) in table.enumerate() {
        let cell = line.split('|').nth(1).unwrap_or_default();
        for name in cell.split('`').skip(1).step_by(2) {
            rows.insert(name.trim_start_matches('_').trim_end_matches(".rs"), row);
        }
    }
    let top = |file: &Path| file.with_extension("").iter().next().unwrap().display().to_string();
    let mut violations = BTreeSet::new();
    for (file, imports) in graph {
        let Some(row) = rows.get(&*top(file)) else {
            violations.insert(format!("`{}` is not in the table", top(file)));
            continue;
        };
        for import in imports.iter().filter(|import| top(import) != top(file)) {
            if rows.get(&*top(import)).is_some_and(|other| other <= row) {
                violations.insert(format!("{} imports {}", shown(file), shown(import)));
            }
        }
    }
    violations.into_iter().collect()
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn assert_no_cycles(package: &str) {
    let cycles = cycles(&graph(&repository().join(package).join("src")));
    assert!(cycles.is_empty(), "files of {package} import each other:\n{}", cycles.join("\n"));
}

#[test]
fn the_other_libraries_have_no_cycles() {
    for package in ["ek-core-macros", "ek-reactor", "plugins/ek-tcp", "plugins/ek-nats"] {
        assert_no_cycles(package);
    }
}

#[test]
fn ek_core_has_no_cycles() {
    assert_no_cycles("ek-core");
}

#[test]
fn ek_core_imports_only_downwards() {
    let architecture = fs::read_to_string(repository().join("docs/architecture.md")).unwrap();
    let violations = layer_violations(&graph(&repository().join("ek-core/src")), &architecture);
    assert!(violations.is_empty(), "the layers are broken:\n{}", violations.join("\n"));
}

#[test]
fn a_cycle_through_a_reexport_is_found_and_breaks_the_layers() {
    let src = tempfile::tempdir().unwrap();
    fs::create_dir(src.path().join("b")).unwrap();
    for (file, text) in [
        ("lib.rs", "mod a; mod b; mod c; pub use a::A as First;"),
        ("a.rs", "use crate::b::{self}; pub struct A(b::B);"),
        ("b/mod.rs", "#[path = \"moved.rs\"] mod inner; pub(crate) use inner::*;"),
        ("b/moved.rs", "/// Not [`crate::c::C`].\npub struct B; fn f() { m!(crate::First); }"),
        ("c.rs", "pub struct C(super::b::B);"),
    ] {
        fs::write(src.path().join(file), text).unwrap();
    }
    let graph = graph(src.path());
    assert_eq!(cycles(&graph), ["a.rs -> b/moved.rs -> a.rs"]);

    let violations = |table| layer_violations(&graph, &format!("## Inside ek-core\n\n{table}"));
    let upwards = "b/moved.rs imports a.rs";
    assert_eq!(violations("| `a` |\n| `b` | `c` |"), ["`c` is not in the table", upwards]);
    assert_eq!(violations("| `a` |\n| `b`, `c` |"), [upwards, "c.rs imports b/moved.rs"]);
}
