//! Records an engine's events in a JSON Lines file, and replays them in a [simulation](ek_core::Simulation).
//!
//! ```
//! use ek_core::prelude::*;
//! use ek_record::{Events, Recorder, Replay};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Tick {
//!     price: u64,
//! }
//!
//! # let path = std::env::temp_dir().join(format!("ek-record-{}.jsonl", std::process::id()));
//! let events = Events::of::<Tick>("tick");
//! let engine = MainEngine::builder().plugin(Recorder::new(&path, &events)).start()?;
//! engine.publish(Tick { price: 101 }).send()?;
//! engine.close()?;
//!
//! let mut replay = Replay::open(&path, &events)?;
//! let sim = MainEngine::builder().simulate(replay.opening_time(), 0)?;
//! assert_eq!(replay.run(&sim)?.events, 1);
//! # drop(replay);
//! # std::fs::remove_file(path)?;
//! # Ok::<(), BoxError>(())
//! ```
//!
//! The repository's `docs/recording.md` is the manual, and has the format.

mod error;
mod events;
mod format;
mod lines;
mod recorder;
mod replay;

pub use error::ReplayError;
pub use events::{EventTypes, Events, Recordable};
pub use recorder::Recorder;
pub use replay::{Replay, Replayed};
