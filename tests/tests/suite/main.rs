//! Tests that can share a process. Each promise has a module named after it.

mod answer_forms;
mod asked_from_the_bus;
mod async_handlers;
mod batches;
mod by_name;
mod changing_plugins;
mod concurrent_handlers;
#[cfg(feature = "config")]
mod configuration;
mod default_bodies;
mod draining;
mod event_loop;
mod event_streams;
mod generic_helpers;
mod hand_written;
mod inline_requests;
mod instances;
mod keyed;
mod keyed_back_pressure;
mod last_words;
mod losses;
mod macro_fragments;
mod many_asks;
mod neighbours;
mod paths;
mod payload_lifetimes;
mod payloads;
mod pools;
mod producers;
mod promise_1_one_at_a_time;
mod promise_2_in_order;
mod promise_3_nothing_vanishes;
mod promise_4_bounded;
mod promise_5_no_deadlock;
mod promise_6_start_is_all_or_nothing;
mod promise_7_close_drains;
mod promise_8_panics_stay_local;
mod properties;
mod raw_bus;
mod reconnecting;
#[cfg(feature = "config")]
mod reloading;
mod replacing;
mod replies;
mod services;
mod shared_workers;
mod short_paths;
mod tasks;
#[cfg(feature = "testing")]
mod test_kit;
mod thread_pool;
mod timers_and_watches;
mod waits;
mod watchdog;
mod what_compiles;
#[cfg(feature = "tokio")]
mod with_tokio;
