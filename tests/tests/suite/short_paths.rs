//! Items that are documented in a module can also be named at the root, as programs already do.

#[expect(unused_imports, reason = "that they compile is the test")]
use ek_core::{
    Addressable, AllOf, Broadcast, Config, Construct, Counts, Dep, DependencyOf, Envelope, Latency,
    Message, Method, Methods, OnPanic, Options, Overflow, Plugin, PluginStats, PublishedBy, Relay,
    Route, RouteStats, Service, Stats, Store, Stored, Visitor,
};
