//! The key of one instance of a keyed plugin, with its type erased.

use std::any::{Any, TypeId};
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};

use foldhash::quality::RandomState;

use super::{Broadcast, Event, Payload};

/// What can tell the instances of a keyed plugin apart. Errors and log lines show it by `Debug`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a plugin's key",
    label = "a key is `Clone + Debug + Eq + Hash + Send + Sync`"
)]
pub trait Key: Clone + fmt::Debug + Eq + Hash + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<K: Clone + fmt::Debug + Eq + Hash + Send + Sync + 'static> Key for K {}

#[derive(Clone)]
pub(crate) struct AnyKey(Arc<Hashed<dyn Comparable>>);

// A key is never changed, so no panic can leave one half-changed.
impl std::panic::RefUnwindSafe for AnyKey {}
impl std::panic::UnwindSafe for AnyKey {}

struct Hashed<K: ?Sized> {
    hash: u64,
    key: K,
}

trait Comparable: Any + fmt::Debug + Send + Sync {
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<K: Key> Comparable for K {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

impl AnyKey {
    #[inline]
    pub(crate) fn new<K: Key>(key: K) -> Self {
        static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        Self(Arc::new(Hashed { hash: SEED.hash_one(&key), key }))
    }

    /// It is the same for equal keys, within one process.
    #[inline]
    pub(crate) fn hash_code(&self) -> u64 {
        self.0.hash
    }

    pub(crate) fn as_any(&self) -> &dyn Any {
        &self.0.key
    }
}

impl PartialEq for AnyKey {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (self.0.hash == other.0.hash && self.0.key.equals(other.as_any()))
    }
}

impl Eq for AnyKey {}

impl Hash for AnyKey {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

impl fmt::Debug for AnyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.key.fmt(f)
    }
}

/// Finds the key that an event is for.
#[derive(Clone)]
pub(crate) struct KeyOf {
    pub(crate) key_type: TypeId,
    find: Arc<FindKey>,
}

type FindKey = dyn Fn(&Payload) -> Option<AnyKey> + Send + Sync;

impl KeyOf {
    pub(crate) fn new<T: Broadcast, K: Key>(key_of: fn(&T) -> K) -> Self {
        let find = move |payload: &Payload| {
            let shared = || payload.get::<Event>()?.data.downcast_ref();
            Some(AnyKey::new(key_of(payload.get::<T>().or_else(shared)?)))
        };
        Self { key_type: TypeId::of::<K>(), find: Arc::new(find) }
    }

    /// `None` for an event of another type, which a topic may carry.
    pub(crate) fn find(&self, payload: Option<&Payload>) -> Option<AnyKey> {
        (self.find)(payload?)
    }
}

impl fmt::Debug for KeyOf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KeyOf")
    }
}
