//! Who depends on whom and who publishes to whom, as text for people and for drawing tools.

use std::any::TypeId;
use std::collections::HashMap;
use std::fmt::Write;

use super::plan::Plan;
use crate::error::escaped;
use crate::message::{RouteKind, TypeTag};
use crate::plugin::Need;

/// The wiring of an engine's plugins, from [`EngineBuilder::graph`](crate::EngineBuilder::graph).
///
/// Plugins are boxes, services hexagons, and events and topics are rounded. A solid arrow leads to
/// a dependency or a provider; a dotted one follows an event.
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
        for (entry, needs) in plan.iter().filter(|(entry, _)| !entry.is_log()) {
            let (name, options) = (&**entry.name(), &entry.descriptor.options);
            let plugin = node(Identity::Plugin(name), Shape::Plugin, name);
            for (service, _) in &options.provides {
                graph.arrows.push((
                    node(Identity::Type(service.id), Shape::Service, &short(service)),
                    plugin,
                    false,
                ));
            }
            for (dep, link) in entry.descriptor.deps.iter().zip(&needs.endpoints) {
                let target = match (&dep.0, link) {
                    (Need::Name(name), _) => node(Identity::Plugin(name), Shape::Plugin, name),
                    (Need::One(kind, _), Some(link))
                        if needs.first.iter().any(|it| it.descriptor.kind.id == kind.id) =>
                    {
                        node(
                            Identity::Plugin(link.address.name()),
                            Shape::Plugin,
                            link.address.name(),
                        )
                    }
                    (Need::One(kind, _) | Need::All(kind), _) => {
                        node(Identity::Type(kind.id), Shape::Service, &short(kind))
                    }
                };
                graph.arrows.push((plugin, target, false));
            }
            for event in &options.publishes {
                graph.arrows.push((
                    plugin,
                    node(Identity::Type(event.id), Shape::Event, &short(event)),
                    true,
                ));
            }
            let _ = writeln!(graph.routes, "{}", escaped(name));
            for route in
                entry.address.routes.iter().filter(|route| route.kind != RouteKind::Callback)
            {
                let _ = writeln!(graph.routes, "  {}", escaped(&route.described(without_paths)));
                let source = match route.kind {
                    RouteKind::Event => {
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

/// `Vec<String>` for `alloc::vec::Vec<alloc::string::String>`.
fn without_paths(name: &str) -> String {
    let mut short = String::new();
    for part in name.split("::") {
        short.truncate(
            short.trim_end_matches(|c: char| c.is_alphanumeric() || "_{}".contains(c)).len(),
        );
        short += part;
    }
    short
}
