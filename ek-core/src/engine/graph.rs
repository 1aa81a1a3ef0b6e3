//! Who depends on whom and who publishes to whom, as text for people and for drawing tools.

use std::any::TypeId;
use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::sync::Arc;

use super::entry::Entry;
use super::plan::Plan;
use crate::error::escaped;
use crate::message::{RouteKind, TypeTag};
use crate::plugin::{Filled, Need};
use crate::routing::inputs_of;

/// The wiring of an engine's plugins, from [`EngineBuilder::graph`](crate::EngineBuilder::graph).
///
/// Plugins are boxes, services hexagons, and events and topics are rounded. A solid arrow leads to
/// a dependency or a provider; a dotted one follows an event, straight to a plugin that has `inputs`.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    nodes: Vec<(Shape, String)>,
    /// From, to, and whether it follows an event.
    arrows: Vec<(usize, usize, bool)>,
    routes: String,
}

#[derive(Clone, Copy, Debug)]
enum Shape {
    Plugin,
    Service,
    Event,
}

/// What makes two nodes one.
#[derive(PartialEq, Eq, Hash)]
enum Identity<'a> {
    Plugin(&'a str),
    Type(TypeId),
    Topic(&'a str),
}

impl Graph {
    pub(super) fn of(plan: &Plan) -> Self {
        let mut graph = Self::default();
        let mut nodes = Vec::new();
        let mut places = HashMap::new();
        let mut node = |identity, shape, label: &str| {
            *places.entry(identity).or_insert_with(|| {
                nodes.push((shape, escaped(label).to_string()));
                nodes.len() - 1
            })
        };
        let short = |kind: &TypeTag| without_paths(kind.name);
        let heard: HashSet<_> = plan.iter().flat_map(|(entry, _)| entry.subscriptions()).collect();
        for (entry, needs) in plan.iter().filter(|(entry, _)| !entry.is_observer()) {
            let (name, options) = (&**entry.name(), &entry.descriptor.options);
            let plugin = node(Identity::Plugin(name), Shape::Plugin, name);
            for (service, _) in &options.provides {
                graph.arrows.push((
                    node(Identity::Type(service.id), Shape::Service, &short(service)),
                    plugin,
                    false,
                ));
            }
            for (dep, filled) in entry.descriptor.deps.iter().zip(&needs.filled) {
                let (kind, fillers) = match (&dep.0, filled) {
                    (Need::Name(name), _) => (None, vec![name.as_str()]),
                    (Need::One(kind, _) | Need::Optional(kind) | Need::All(kind), _) => {
                        (Some(kind), named(filled))
                    }
                };
                // A service stands for its providers, unless the plugin's `uses` has chosen among them.
                let is_direct = |name: &&str| {
                    let is_type =
                        |it: &Arc<Entry>| kind.is_some_and(|kind| kind.id == it.descriptor.kind.id);
                    entry.uses().iter().any(|it| **it == **name) || needs.first.iter().any(is_type)
                };
                match kind.filter(|_| !fillers.iter().any(is_direct)) {
                    Some(kind) => {
                        let service = node(Identity::Type(kind.id), Shape::Service, &short(kind));
                        graph.arrows.push((plugin, service, false));
                    }
                    None => {
                        for name in fillers {
                            graph.arrows.push((
                                plugin,
                                node(Identity::Plugin(name), Shape::Plugin, name),
                                false,
                            ));
                        }
                    }
                }
            }
            for &event in &options.publishes {
                let [anyone, wired] = entry.subjects_of(event).map(|it| heard.contains(&it));
                if anyone || !wired {
                    let event = node(Identity::Type(event.id), Shape::Event, &short(&event));
                    graph.arrows.push((plugin, event, true));
                }
            }
            for input in entry.inputs().unwrap_or_default() {
                graph.arrows.push((
                    node(Identity::Plugin(input), Shape::Plugin, input),
                    plugin,
                    true,
                ));
            }
            let _ = writeln!(graph.routes, "{}", escaped(name));
            for route in
                entry.address.routes.iter().filter(|route| route.kind != RouteKind::Callback)
            {
                let _ = writeln!(graph.routes, "  {}", escaped(&route.described(without_paths)));
                let source = match route.kind {
                    RouteKind::Event if inputs_of(route, entry.inputs()).is_none() => {
                        node(Identity::Type(route.payload.id), Shape::Event, &short(&route.payload))
                    }
                    RouteKind::Topic(topic) => node(Identity::Topic(topic), Shape::Event, topic),
                    _ => continue,
                };
                graph.arrows.push((source, plugin, true));
            }
        }
        Self { nodes, ..graph }
    }

    /// As a Mermaid flowchart.
    pub fn mermaid(&self) -> String {
        let mut text = "flowchart LR\n".to_owned();
        for (at, (shape, label)) in self.nodes.iter().enumerate() {
            let (open, close) = [("[", "]"), ("{{", "}}"), ("([", "])")][*shape as usize];
            let _ = write!(text, "    n{at}{open}\"");
            for c in label.chars() {
                // Mermaid reads a label as Markdown and HTML, but for its own entity codes.
                let _ = match c.is_alphanumeric() || " .,-".contains(c) {
                    true => write!(text, "{c}"),
                    false => write!(text, "#{};", u32::from(c)),
                };
            }
            let _ = writeln!(text, "\"{close}");
        }
        for &(from, to, is_event) in &self.arrows {
            let _ = writeln!(text, "    n{from} {} n{to}", if is_event { "-.->" } else { "-->" });
        }
        text
    }

    /// In Graphviz's DOT.
    pub fn dot(&self) -> String {
        let mut text = "digraph plugins {\n    rankdir=LR;\n".to_owned();
        for (at, (shape, label)) in self.nodes.iter().enumerate() {
            let label = label.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
            let _ = writeln!(
                text,
                "    n{at} [label=\"{label}\", shape={}];",
                ["box", "hexagon", "ellipse"][*shape as usize]
            );
        }
        for &(from, to, is_event) in &self.arrows {
            let _ = writeln!(
                text,
                "    n{from} -> n{to}{};",
                if is_event { " [style=dotted]" } else { "" }
            );
        }
        text + "}\n"
    }

    /// Each plugin in the order of starting, with a line for each of its handlers.
    pub fn routes(&self) -> &str {
        &self.routes
    }
}

/// The plugins that fill a dependency, as far as they are fixed.
fn named(filled: &Filled) -> Vec<&str> {
    match filled {
        Filled::One(only) => vec![only.address.name()],
        Filled::Listed(all) => all.iter().map(|it| it.address.name()).collect(),
        Filled::Any(preferred) => preferred.as_deref().into_iter().collect(),
    }
}

/// `Vec<String>` for `alloc::vec::Vec<alloc::string::String>`.
pub(super) fn without_paths(name: &str) -> String {
    let mut short = String::new();
    for part in name.split("::") {
        short.truncate(
            short.trim_end_matches(|c: char| c.is_alphanumeric() || "_{}".contains(c)).len(),
        );
        short += part;
    }
    short
}
