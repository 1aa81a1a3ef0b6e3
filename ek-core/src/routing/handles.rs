//! How many spare [`Handle`]s an engine's thread keeps for the targets that it sends to.

use super::address::Address;
use super::channel::Channel;
use crate::mailbox::Mailbox;
use crate::sync::Handle;

/// For a thread that runs many instances.
pub(crate) const MANY_TARGETS: usize = 1024;
/// For a thread that runs one instance, or a producer.
pub(crate) const FEW_TARGETS: usize = 16;

/// Makes this thread keep spare references for about this many targets.
pub(crate) fn cache_handles(targets: usize) {
    Handle::<Address>::enable_cache(targets);
    Handle::<Mailbox>::enable_cache(targets);
    Handle::<Channel>::enable_cache(targets.min(FEW_TARGETS));
}
