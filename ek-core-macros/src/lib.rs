//! The attribute macros of ek-core. Use them through that crate.
//!
//! Each macro parses into a small model, reporting every mistake that it finds, and then expands
//! what was right. The user's item always comes back, so that one mistake gives one error.

mod block;
mod contract;
mod errors;
mod fragments;
mod handler;
mod handlers;
mod keys;
mod manual;
mod other_form;
mod plugin;
mod probe;
mod provider;
mod service;
mod stub;

use proc_macro::TokenStream;

/// Makes a struct a plugin. Its handlers go in a [`macro@handlers`] block.
///
/// | Key | Meaning | Default |
/// |---|---|---|
/// | `name = "risk"` | Its name: `[a-zA-Z][a-zA-Z0-9_-]{0,31}` | the type in snake case |
/// | `version = "2.1"` | What the stats show as its version | that of its crate |
/// | `deps = [Risk, dyn Pricing, all(dyn Exporter), optional(Cache), "audit"]` | What starts before it and stops after it | none |
/// | `publishes = [Filled]` | The types that `ctx.publish` accepts | none |
/// | `provides = [Pricing]` | The [`macro@service`] traits that it implements | none |
/// | `config = Settings` | The type of its table in the configuration file, which `#[new]` may take | none |
/// | `mailbox = 64` | How many messages its mailbox holds | 1024 |
/// | `tasks = 32` | With this many of `ctx.task` under way, it takes no more mail | the mailbox's size |
/// | `overflow = wait \| drop_newest \| drop_oldest` | What a broadcast does at a full mailbox | `wait` |
/// | `on_panic = continue \| restart \| quarantine` | What follows a handler's panic | `continue` |
/// | `pool = 4 \| per_core` | How many instances stand behind its name | 1 |
/// | `keyed = u64` | It has an instance for each key of this type, which `.at(key)` on its stub reaches | |
/// | `idle = "10m"` | Retires a keyed instance after this long without mail | it stays |
/// | `live = 10_000` | How many keyed instances there may be at once | 1,048,576, or 100,000 with `persist` |
/// | `persist`, `persist = 2` | Keeps its state in the engine's store, with this version | version 1 |
/// | `migrate = Self::migrate` | A `fn(Stored) -> Result<Self, BoxError>` that reads earlier versions | they are errors |
/// | `thread` | Runs on a thread of its own, for thread-locals, C libraries and CPU pinning | the engine's thread pool |
/// | `shared`, `shared = "group"` | Never blocks; with a group, runs on that group's shared worker | it may block |
/// | `manual` | `discover` leaves it out; a generic plugin must say this | |
/// | `crate = other_name` | The path of ek-core, if it is renamed | `::ek_core` |
///
/// ```
/// use ek_core::prelude::*;
///
/// pub struct Filled;
///
/// #[plugin]
/// #[derive(Default)]
/// struct Risk;
/// # #[handlers] impl Risk {}
///
/// #[plugin(deps = [Risk], publishes = [Filled], mailbox = 64, on_panic = restart)]
/// #[derive(Default)]
/// struct Trader;
/// # #[handlers] impl Trader {}
///
/// fn main() -> Result<(), BoxError> {
///     let engine = MainEngine::builder().with::<Trader>().start()?;
///     assert_eq!(engine.state("risk"), Some(PluginState::Running));
///     Ok(engine.close()?)
/// }
/// ```
#[proc_macro_attribute]
pub fn plugin(args: TokenStream, item: TokenStream) -> TokenStream {
    plugin::expand(args.into(), item.into()).into()
}

/// Turns the marked methods of a plugin's impl block into its routes and hooks, and makes its stub
/// type: `RiskRef` for `Risk`. On `impl Service for Plugin`, implements a [`macro@service`].
///
/// The marks are [`macro@on_req`], [`macro@on_notice`], [`macro@on_event`], [`macro@on_timer`],
/// [`macro@on_signal`], [`macro@new`],
/// [`macro@on_start`], [`macro@on_config`] and [`macro@on_stop`]. Any marked function may be `async`, and may take
/// `ctx: &Ctx<Self>` before its other arguments. Its one key is `crate`, as on [`macro@plugin`].
///
/// In the impl of a service, a request may return its answer or take a last argument `Reply<T>`,
/// whichever the trait does. If the trait returns the answer and the provider takes a `Reply`, the
/// method can be reached only through a stub, and a direct call of it panics.
///
/// ```
/// use ek_core::prelude::*;
///
/// #[plugin]
/// #[derive(Default)]
/// struct Counter(u64);
///
/// #[handlers]
/// impl Counter {
///     #[on_req]
///     fn add(&mut self, amount: u64) -> u64 {
///         self.0 += amount;
///         self.0
///     }
/// }
///
/// fn main() -> Result<(), BoxError> {
///     let engine = MainEngine::builder().with::<Counter>().start()?;
///     let counter: CounterRef = engine.get::<Counter>()?;
///     assert_eq!(counter.add(2).wait()?, 2);
///     Ok(engine.close()?)
/// }
/// ```
#[proc_macro_attribute]
pub fn handlers(args: TokenStream, item: TokenStream) -> TokenStream {
    handlers::expand(args.into(), item.into()).into()
}

/// The second half of `#[handlers]` on a provider, which the service's hidden macro calls.
#[doc(hidden)]
#[proc_macro]
pub fn provide(input: TokenStream) -> TokenStream {
    provider::expand(input.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Makes a trait a contract that plugins provide and depend on, and makes its stub type:
/// `PricingRef` for `Pricing`. Each method is an [`macro@on_req`] or an [`macro@on_notice`].
/// Its one key is `crate`, as on [`macro@plugin`].
///
/// Every method gains a `ctx` argument and returns a future, so an impl needs [`macro@handlers`].
/// A method may have a default body, whose arguments live and drop as those of any function do.
/// The attribute also defines a hidden macro with the trait's name, for `#[handlers]` to read.
///
/// ```
/// use ek_core::prelude::*;
///
/// #[service]
/// trait Pricing {
///     #[on_req]
///     fn price(&mut self, symbol: String) -> u64;
/// }
///
/// #[plugin(provides = [Pricing])]
/// #[derive(Default)]
/// struct Flat;
///
/// #[handlers]
/// impl Pricing for Flat {
///     fn price(&mut self, _symbol: String) -> u64 {
///         100
///     }
/// }
///
/// fn main() -> Result<(), BoxError> {
///     let engine = MainEngine::builder().with::<Flat>().start()?;
///     assert_eq!(engine.get::<dyn Pricing>()?.price("ACME".into()).wait()?, 100);
///     Ok(engine.close()?)
/// }
/// ```
#[proc_macro_attribute]
pub fn service(args: TokenStream, item: TokenStream) -> TokenStream {
    service::expand(args.into(), item.into()).into()
}

/// A request: any number of owned arguments, answered with the return value, or later through a
/// last argument `reply: Reply<T>`. `#[on_req(priority)]` passes queued mail.
///
/// `#[on_req(inline)]` says that the handler is short and cannot hang. An asker that finds the plugin
/// idle then runs it on its own thread. Without `ctx` it may not block, and any asker may run it.
///
/// `#[on_req(concurrent = 32)]` lets up to 32 calls of an `async fn` that takes `&self` overlap.
/// Notices and events take that key too.
///
/// ```
/// # use ek_core::prelude::*;
/// #[plugin]
/// #[derive(Default)]
/// struct Stock(u32);
///
/// #[handlers]
/// impl Stock {
///     #[on_req]
///     fn take(&mut self, count: u32) -> Result<u32, String> {
///         self.0 = self.0.checked_sub(count).ok_or("not enough")?;
///         Ok(self.0)
///     }
///
///     #[on_req(inline)]
///     fn left(&self) -> u32 {
///         self.0
///     }
/// }
/// # fn main() {}
/// ```
#[proc_macro_attribute]
pub fn on_req(_: TokenStream, item: TokenStream) -> TokenStream {
    misplaced("on_req", item)
}

/// A notice: any number of owned arguments, and no reply. `#[on_notice(priority)]` passes queued
/// mail. `#[on_notice(batch = 256)]` takes a `Vec` of those that are next in the mailbox.
///
/// ```
/// # use ek_core::prelude::*;
/// #[plugin]
/// #[derive(Default)]
/// struct Stock(u32);
///
/// #[handlers]
/// impl Stock {
///     #[on_notice]
///     fn put_back(&mut self, count: u32) {
///         self.0 += count;
///     }
/// }
/// # fn main() {}
/// ```
#[proc_macro_attribute]
pub fn on_notice(_: TokenStream, item: TokenStream) -> TokenStream {
    misplaced("on_notice", item)
}

/// A broadcast, taken by reference: of every published value of that type, or with
/// `#[on_event("eTick.")]` of a topic. `all` gives it to each instance of a pool.
/// `batch = 256` takes a `Vec<Arc<T>>` of those that are next in the mailbox.
///
/// ```
/// # use ek_core::prelude::*;
/// struct Delivery(u32);
///
/// #[plugin]
/// #[derive(Default)]
/// struct Stock(u32);
///
/// #[handlers]
/// impl Stock {
///     #[on_event]
///     fn delivered(&mut self, delivery: &Delivery) {
///         self.0 += delivery.0;
///     }
///
///     #[on_event("eRecount")]
///     fn recounted(&mut self, count: &u32) {
///         self.0 = *count;
///     }
/// }
/// # fn main() {}
/// ```
#[proc_macro_attribute]
pub fn on_event(_: TokenStream, item: TokenStream) -> TokenStream {
    misplaced("on_event", item)
}

/// A timer: `#[on_timer(every = "100ms")]`. It starts after `on_start` and does not drift. The
/// handler may take a `Tick`, which says how many it missed by being slow.
///
/// ```
/// # use ek_core::prelude::*;
/// #[plugin]
/// #[derive(Default)]
/// struct Stock(u32);
///
/// #[handlers]
/// impl Stock {
///     #[on_timer(every = "1h")]
///     fn report(&self, ctx: &Ctx<Self>) {
///         ctx.write_log(format!("{} left", self.0));
///     }
/// }
/// # fn main() {}
/// ```
#[proc_macro_attribute]
pub fn on_timer(_: TokenStream, item: TokenStream) -> TokenStream {
    misplaced("on_timer", item)
}

/// Signals: `#[on_signal(SIGHUP, SIGUSR1)]`. The handler may take the `Signal`.
///
/// Windows has only `SIGINT` and `SIGTERM`. Put `#[cfg(unix)]` on a handler of any other.
///
/// ```
/// # use ek_core::prelude::*;
/// #[plugin]
/// #[derive(Default)]
/// struct Stock(u32);
///
/// #[handlers]
/// impl Stock {
///     #[cfg(unix)]
///     #[on_signal(SIGUSR1)]
///     fn report(&self, ctx: &Ctx<Self>) {
///         ctx.write_log(format!("{} left", self.0));
///     }
/// }
/// # fn main() {}
/// ```
#[proc_macro_attribute]
pub fn on_signal(_: TokenStream, item: TokenStream) -> TokenStream {
    misplaced("on_signal", item)
}

/// The constructor, run on the plugin's worker. It returns `Self` or a `Result` of it. Without
/// one, the plugin is built by `Default`.
///
/// ```
/// # use ek_core::prelude::*;
/// #[plugin]
/// struct Stock(u32);
///
/// #[handlers]
/// impl Stock {
///     #[new]
///     fn new() -> Result<Self, BoxError> {
///         Ok(Self(std::fs::read_to_string("stock.txt")?.trim().parse()?))
///     }
/// }
/// # fn main() {}
/// ```
#[proc_macro_attribute]
pub fn new(_: TokenStream, item: TokenStream) -> TokenStream {
    misplaced("new", item)
}

/// Runs before any handler, once the plugin's dependencies have started. An `Err` fails the start.
///
/// ```
/// # use ek_core::prelude::*;
/// #[plugin]
/// #[derive(Default)]
/// struct Stock(u32);
///
/// #[handlers]
/// impl Stock {
///     #[on_start]
///     fn start(&mut self, ctx: &Ctx<Self>) {
///         ctx.write_log("the shop is open");
///     }
/// }
/// # fn main() {}
/// ```
#[proc_macro_attribute]
pub fn on_start(_: TokenStream, item: TokenStream) -> TokenStream {
    misplaced("on_start", item)
}

/// Takes the plugin's new settings at a reload, between two handlers: `fn apply(&mut self, new: Settings)`.
/// A plugin without one is replaced when its settings change. It needs the `config` feature.
///
/// An `Err` fails the reload. Whenever a reload fails after this has run, it runs again with the old settings.
///
/// ```
/// # use ek_core::prelude::*;
/// #[derive(serde::Deserialize)]
/// struct Settings {
///     limit: u32,
/// }
///
/// #[plugin(config = Settings)]
/// #[derive(Default)]
/// struct Stock(u32);
///
/// #[handlers]
/// impl Stock {
///     #[on_config]
///     fn apply(&mut self, new: Settings) {
///         self.0 = new.limit;
///     }
/// }
/// # fn main() {}
/// ```
#[proc_macro_attribute]
pub fn on_config(_: TokenStream, item: TokenStream) -> TokenStream {
    misplaced("on_config", item)
}

/// Runs after the last handler, while the plugin's dependencies still run.
///
/// ```
/// # use ek_core::prelude::*;
/// #[plugin]
/// #[derive(Default)]
/// struct Stock(u32);
///
/// #[handlers]
/// impl Stock {
///     #[on_stop]
///     fn stop(&mut self) -> std::io::Result<()> {
///         std::fs::write("stock.txt", self.0.to_string())
///     }
/// }
/// # fn main() {}
/// ```
#[proc_macro_attribute]
pub fn on_stop(_: TokenStream, item: TokenStream) -> TokenStream {
    misplaced("on_stop", item)
}

/// A page of the repository's manual as a string, for ek-core's own documentation.
#[doc(hidden)]
#[proc_macro]
pub fn manual_page(name: TokenStream) -> TokenStream {
    manual::expand(&syn::parse_macro_input!(name as syn::Ident).to_string()).into()
}

/// `#[handlers]` and `#[service]` strip these marks, so one that expands is outside both.
fn misplaced(mark: &str, item: TokenStream) -> TokenStream {
    let text = format!(
        "`#[{mark}]` marks a method in a `#[handlers]` block; put `#[handlers]` on the `impl`"
    );
    let mut output: TokenStream =
        syn::Error::new(proc_macro2::Span::call_site(), text).into_compile_error().into();
    output.extend(item);
    output
}
