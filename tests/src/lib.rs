//! What the tests share: plugins that do as they are told, and ways to wait for a condition.

pub mod chaos;
#[cfg(feature = "process")]
pub mod children;
#[cfg(feature = "nats")]
pub mod nats;
mod process;
mod puppet;
mod system;
mod waiting;

pub use process::*;
pub use puppet::*;
pub use system::*;
pub use waiting::*;

/// Compiles and runs the code in the docs.
#[cfg(all(
    doctest,
    feature = "nats",
    feature = "process",
    feature = "record",
    feature = "seeing",
    feature = "store",
    feature = "tcp",
    feature = "testing",
    feature = "tokio"
))]
mod docs {
    #[doc = include_str!("../../README.md")]
    mod readme {}
    #[doc = include_str!("../../docs/guide.md")]
    mod guide {}
    #[doc = include_str!("../../docs/addresses.md")]
    mod addresses {}
    #[doc = include_str!("../../docs/work-in-flight.md")]
    mod work_in_flight {}
    #[doc = include_str!("../../docs/closing.md")]
    mod closing {}
    #[doc = include_str!("../../docs/attributes.md")]
    mod attributes {}
    #[doc = include_str!("../../docs/event-loop.md")]
    mod event_loop {}
    #[doc = include_str!("../../docs/configuration.md")]
    mod configuration {}
    #[doc = include_str!("../../docs/wiring.md")]
    mod wiring {}
    #[doc = include_str!("../../docs/changing.md")]
    mod changing {}
    #[doc = include_str!("../../docs/keyed.md")]
    mod keyed {}
    #[doc = include_str!("../../docs/persistence.md")]
    mod persistence {}
    #[doc = include_str!("../../docs/tcp.md")]
    mod tcp {}
    #[doc = include_str!("../../docs/nats.md")]
    mod nats {}
    #[doc = include_str!("../../docs/processes.md")]
    mod processes {}
    #[doc = include_str!("../../docs/testing.md")]
    mod testing {}
    #[doc = include_str!("../../docs/simulation.md")]
    mod simulation {}
    #[doc = include_str!("../../docs/recording.md")]
    mod recording {}
    #[doc = include_str!("../../docs/seeing.md")]
    mod seeing {}
    #[doc = include_str!("../../docs/console.md")]
    mod console {}
    #[doc = include_str!("../../docs/from-other-actors.md")]
    mod from_other_actors {}
}
