//! The running plugins that are of each type, or that provide each service.

use std::any::TypeId;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use super::address::{Address, Endpoint};
use crate::sync::lock;

/// A type or service that a plugin offers, and where its routes begin.
pub(crate) type Offer = (TypeId, Endpoint);

#[derive(Default)]
pub(crate) struct Providers(Mutex<HashMap<TypeId, BTreeMap<Arc<str>, Endpoint>>>);

impl Providers {
    /// Withdraws some offers and makes others. Nobody sees one change without the rest.
    pub(crate) fn change(&self, withdrawn: &[Offer], made: &[Offer]) {
        let mut providers = lock(&self.0);
        for (offer, Endpoint { address, .. }) in withdrawn {
            let is_its_own = |it: &Endpoint| it.address.id() == address.id();
            if let Some(by_name) = providers.get_mut(offer)
                && by_name.get(address.name()).is_some_and(is_its_own)
            {
                by_name.remove(address.name());
            }
        }
        for (offer, endpoint) in made {
            let Address { config, .. } = &*endpoint.address;
            providers.entry(*offer).or_default().insert(config.name.clone(), endpoint.clone());
        }
    }

    /// In the order of their names.
    pub(crate) fn all(&self, offer: TypeId) -> Vec<Endpoint> {
        lock(&self.0).get(&offer).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }

    pub(crate) fn named(&self, offer: TypeId, name: &str) -> Option<Endpoint> {
        lock(&self.0).get(&offer)?.get(name).cloned()
    }

    /// The one whose name comes first.
    pub(crate) fn first(&self, offer: TypeId, except: &str) -> Option<Endpoint> {
        lock(&self.0).get(&offer)?.values().find(|it| it.address.name() != except).cloned()
    }
}
