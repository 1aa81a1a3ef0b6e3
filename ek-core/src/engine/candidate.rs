//! A plugin that the application has chosen, with all that has been said of it.

use std::sync::Arc;

use ek_event::EVENT_TIMER;

use super::settings::{Override, Settings};
use crate::actor::{Descriptor, Factory};
use crate::config::{ConfigFile, ConfigSource};
use crate::error::PluginError;
use crate::message::{Mail, Route, RouteKind};
use crate::plugin::{OnPanic, Placement};
use crate::routing::KeyLimits;

/// Past this a mailbox or a pool is a slip, which would otherwise show as memory running out.
const LARGEST_MAILBOX: usize = u32::MAX as usize;
const LARGEST_POOL: usize = 1 << 20;

/// The default limits on the live instances of a keyed plugin.
const LIVE: usize = 1 << 20;
const LIVE_IF_STORED: usize = 100_000;

#[derive(Clone)]
pub(super) struct Candidate {
    pub(super) factory: Factory,
    pub(super) descriptor: Arc<Descriptor>,
    /// What the program says of it.
    #[cfg(feature = "config")]
    pub(super) in_code: Override,
    /// That, with what the file says over it.
    pub(super) said: Override,
    /// The file adds it.
    #[cfg(feature = "config")]
    pub(super) is_declared: bool,
}

impl Candidate {
    pub(super) fn new(factory: Factory, descriptor: Arc<Descriptor>, said: Override) -> Self {
        Self {
            factory,
            descriptor,
            #[cfg(feature = "config")]
            in_code: said.clone(),
            said,
            #[cfg(feature = "config")]
            is_declared: false,
        }
    }

    pub(super) fn name(&self) -> &Arc<str> {
        &self.factory.name
    }

    pub(super) fn capacity(&self) -> usize {
        self.said.mailbox.unwrap_or(self.descriptor.capacity)
    }

    /// How many instances it has.
    pub(super) fn size(&self, settings: &Settings) -> usize {
        let options = &self.descriptor.options;
        let is_per_core = options.placement == Placement::PerCore;
        self.said.pool.unwrap_or(if is_per_core { settings.workers } else { options.pool })
    }

    /// What its type says, or the builder over that.
    pub(super) fn placement(&self) -> Placement {
        match (&self.said.placement, &self.descriptor.options.placement) {
            (None, Placement::PerCore) if self.said.pool.is_some() => Placement::Shared,
            (Some(placement), _) | (None, placement) => placement.clone(),
        }
    }

    pub(super) fn config_source(&self, file: Option<&ConfigFile>) -> Arc<ConfigSource> {
        ConfigSource::new(file.cloned(), self.said.config.clone())
    }

    /// Checks that its settings can be read, and that there are none which nothing would read.
    pub(super) fn check_config(&self, file: Option<&ConfigFile>) -> Result<(), PluginError> {
        let (name, options) = (&**self.name(), &self.descriptor.options);
        let refuse = |why| file.map_or(Ok(()), |file| file.refuse(name, why));
        let why_none = match options.config {
            _ if options.is_fake => return Ok(()),
            None => "has no `config`",
            Some(_) if self.factory.is_value => "was handed over already built",
            Some(check) => {
                if self.said.config.is_some() {
                    refuse("was given its settings in code")?;
                }
                return check(name, &self.config_source(file));
            }
        };
        if self.said.config.is_some() {
            let problem = format!("was given settings, but {why_none}");
            return Err(PluginError::Invalid { plugin: name.to_owned(), problem });
        }
        refuse(why_none)
    }

    pub(super) fn check(&self, settings: &Settings) -> Result<(), PluginError> {
        let Self { factory, descriptor, .. } = self;
        let (capacity, size) = (self.capacity(), self.size(settings));
        let name = &*factory.name;
        if !ek_names::is_legal(name) {
            return Err(PluginError::IllegalName(name.to_owned()));
        }
        let instead = "add it by type, or with `plugin_with` and a function that builds it";
        let bad_route =
            descriptor.routes.iter().find_map(|route| Some((route.name, route.problem()?)));
        let problem = if let Some((route, problem)) = bad_route {
            format!("has a route `{route}` that {problem}")
        } else if !(1..=LARGEST_MAILBOX).contains(&capacity) {
            format!("has a mailbox of {capacity}; the range is 1 to {LARGEST_MAILBOX}")
        } else if !(1..=LARGEST_POOL).contains(&size) {
            format!("has a pool of {size}; the range is 1 to {LARGEST_POOL}")
        } else if descriptor.options.tasks == Some(0) {
            "has `tasks = 0`; it must be at least 1".to_owned()
        } else if descriptor.routes.len() > Mail::MOST_ROUTES {
            format!("has more than {} routes", Mail::MOST_ROUTES)
        } else if let Some(problem) =
            self.problem_with_keys(size).or(self.problem_with_store(size, settings))
        {
            problem
        } else if factory.is_value
            && (size > 1 || descriptor.options.placement == Placement::PerCore)
        {
            format!("is a pool, which one value cannot fill; {instead}")
        } else if factory.is_value
            && descriptor.options.on_panic == OnPanic::Restart
            && descriptor.options.persist.is_none()
        {
            format!("has `on_panic = restart`, and a value cannot be built again; {instead}")
        } else {
            return Ok(());
        };
        Err(PluginError::Invalid { plugin: name.to_owned(), problem })
    }

    /// `None` unless it is keyed.
    pub(super) fn key_limits(&self) -> Option<KeyLimits> {
        let options = &self.descriptor.options;
        let (keyed, evicts) = (options.keyed?, options.persist.is_some());
        let live =
            self.said.live.or(keyed.live).unwrap_or(if evicts { LIVE_IF_STORED } else { LIVE });
        let may_sleep = self.factory.state_is_send && self.placement() != Placement::Thread;
        Some(KeyLimits { live, idle: keyed.idle, evicts, may_sleep })
    }

    fn problem_with_keys(&self, size: usize) -> Option<String> {
        let mut routes = self.descriptor.routes.iter();
        let Some(keyed) = self.descriptor.options.keyed else {
            let by_key = routes
                .find(|route| route.key_of.is_some())
                .map(|it| format!("has `key = ..` on `{}`", it.name));
            let problem =
                by_key.or(self.said.live.map(|_| "has a limit of `live` instances".to_owned()))?;
            return Some(format!("{problem}, but it is not `keyed`"));
        };
        let problem_with = |route: &Route| match (&route.key_of, route.kind) {
            (_, RouteKind::Signals(_) | RouteKind::Topic(EVENT_TIMER)) => {
                Some("has no key to go by; take it in another plugin".into())
            }
            (Some(key_of), _) if key_of.key_type != keyed.key.id => {
                Some(format!("needs a `key` function that returns `{}`", keyed.key.name))
            }
            (None, _) if route.is_broadcast() && !route.all => {
                Some("needs `key = ..` to say whose event it is, or else `all`".into())
            }
            _ => None::<String>,
        };
        let problem = if let Some((route, problem)) =
            routes.find_map(|it| Some((it.name, problem_with(it)?)))
        {
            format!("its `{route}` {problem}")
        } else if size > 1 || self.placement() == Placement::PerCore {
            "cannot be a pool too".into()
        } else if self.factory.is_value {
            "one value cannot serve every key; add it by type, or with `plugin_with`".into()
        } else if self.key_limits()?.live == 0 {
            "its `live` must be at least 1".into()
        } else {
            return None;
        };
        Some(format!("is keyed, so {problem}"))
    }

    fn problem_with_store(&self, size: usize, settings: &Settings) -> Option<String> {
        self.descriptor.options.persist?;
        if size > 1 || self.placement() == Placement::PerCore {
            return Some("has `persist`, so it cannot be a pool; make it `keyed`".into());
        }
        (!settings.has_store).then(|| "has `persist`, but the engine has no store; give it one, as with ek-store's `.store(path)`".into())
    }
}
