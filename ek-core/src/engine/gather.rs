//! Finds the plugins that the program has chosen: by value, by type, or by discovery.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::actor::{Descriptor, Factory, Registration};
use crate::error::{PluginError, escaped, nearest};
use crate::plugin::{ErasedFactory, Need};

type Gathered = Vec<(Factory, Arc<Descriptor>)>;

/// One that was handed over takes the place of one with the same type and name.
pub(super) fn gather(
    mut handed_over: Vec<Factory>,
    by_type: &[ErasedFactory],
    discovers: bool,
) -> Gathered {
    // Plugins of one type share one descriptor.
    let mut descriptors = HashMap::new();
    let mut described = |factory: Factory| {
        let known = descriptors.entry((factory.kind.id, factory.describe as usize));
        let descriptor: &Arc<_> = known.or_insert_with(|| Arc::new((factory.describe)()));
        (factory, descriptor.clone())
    };

    let mut built = by_type.to_vec();
    if discovers {
        let mut found: Vec<_> = inventory::iter::<Registration>.into_iter().collect();
        found.sort_by_key(|it| it.place);
        built.extend(found.into_iter().filter_map(|it| it.factory));
    }
    let mut taken: HashSet<_> =
        handed_over.iter().map(|it| (it.kind.id, it.name.clone())).collect();
    let built = built.into_iter().map(Factory::from_erased);
    handed_over.extend(built.filter(|it| taken.insert((it.kind.id, it.name.clone()))));
    let mut plugins: Gathered = handed_over.into_iter().map(&mut described).collect();

    // `with` also takes what its types depend on, unless the engine has that type already.
    let mut present: HashSet<_> = plugins.iter().map(|(it, _)| it.kind.id).collect();
    let fakes = plugins.iter().filter(|(_, it)| it.options.is_fake);
    let mut followed: HashSet<_> = fakes.map(|(it, _)| it.kind.id).collect();
    let mut open = by_type.to_vec();
    while let Some(next) = open.pop() {
        let (factory, descriptor) = described(Factory::from_erased(next));
        if !followed.insert(factory.kind.id) {
            continue;
        }
        for dep in &descriptor.deps {
            if let Need::One(_, Some(factory)) = dep.0 {
                open.push(factory);
            }
        }
        if present.insert(factory.kind.id) {
            plugins.push((factory, descriptor));
        }
    }
    plugins
}

/// Renames the plugin whose type has this path, and that has its type's own name.
pub(super) fn rename(plugins: &mut Gathered, path: &str, name: &str) -> Result<(), PluginError> {
    let has_own_name =
        |(factory, it): &(Factory, Arc<Descriptor>)| *factory.name == *it.default_name;
    if let Some((factory, _)) =
        plugins.iter_mut().find(|it| it.0.kind.name == path && has_own_name(it))
    {
        factory.name = name.into();
        return Ok(());
    }
    let paths = plugins.iter().filter(|it| has_own_name(it)).map(|(it, _)| it.kind.name);
    let hint = nearest(path, paths).map(|it| format!("; the nearest path is `{it}`"));
    let problem =
        format!("cannot be renamed, since the engine has no such type{}", hint.unwrap_or_default());
    Err(PluginError::Invalid { plugin: escaped(path).to_string(), problem })
}
