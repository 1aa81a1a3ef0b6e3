//! The plugins that a random engine is made of: hand-written ones, which take their whole shape
//! from the plan, and annotated ones, which have stubs. All leave their work to a [`Mind`].

use std::cell::RefCell;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use ek_core::prelude::*;
use ek_core::{Dep, EngineBuilder, Envelope, Options, Plugin, Route};
use futures::FutureExt;

use super::ledger::{Ledger, Letter};
use super::mind::Mind;
use super::plan::{self, Shape};

thread_local! {
    /// What the hand-written types declare. The engine asks them on the thread that adds them.
    static SHAPES: RefCell<Vec<Shape>> = const { RefCell::new(Vec::new()) };
}

struct ByHand<const AT: usize>(Mind);

impl<const AT: usize> Plugin for ByHand<AT> {
    fn name() -> &'static str {
        plan::name(AT)
    }

    fn deps() -> Vec<Dep> {
        SHAPES.with_borrow(|shapes| {
            shapes[AT].deps.iter().map(|&dep| plan::name(dep).into()).collect()
        })
    }

    fn routes() -> Vec<Route> {
        vec![
            Route::request::<Letter, u64>("ask"),
            Route::notice::<Letter>("tell").batch(SHAPES.with_borrow(|shapes| shapes[AT].batch)),
            Route::notice::<Letter>("urgent").priority(),
            Route::notice::<()>("nudge"),
            Route::event::<Letter>("event"),
            Route::topic::<Letter>("topic", "eLetter").all(),
        ]
    }

    fn options() -> Options {
        SHAPES.with_borrow(|shapes| shapes[AT].options.clone())
    }

    fn on_start(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        self.0.start(ctx)
    }

    fn on_stop(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        self.0.stop(ctx);
        Ok(())
    }

    async fn on_mail_async(
        &mut self,
        ctx: &Ctx<Self>,
        mail: &mut Envelope,
    ) -> Result<(), BoxError> {
        match mail.route() {
            "ask" => {
                let number = self.0.read(Some(ctx), "ask", &[mail.take::<Letter>()?]).await;
                return mail.reply(number);
            }
            "nudge" => {
                self.0.nudged();
                return Ok(());
            }
            route @ ("tell" | "urgent") => {
                self.0.read(Some(ctx), route, &mail.take_batch::<Letter>()?).await
            }
            route => self.0.read(Some(ctx), route, std::slice::from_ref(mail.event()?)).await,
        };
        Ok(())
    }
}

#[service]
pub(super) trait Peer {
    #[on_req]
    fn ask(&mut self, letter: Letter) -> u64;

    #[on_notice]
    fn tell(&mut self, letter: Letter);
}

/// Requests that may run in place. The first two nodes provide them.
#[service]
pub(super) trait Quick {
    /// A leaf, whose letter sets nothing off.
    #[on_req(inline)]
    fn peek(&mut self, letter: Letter) -> u64;
    #[on_req(inline)]
    fn relay(&mut self, ctx: &Ctx<Self>, letter: Letter) -> u64;
}

macro_rules! quick {
    ($name:ident) => {
        #[handlers]
        impl Quick for $name {
            fn peek(&mut self, letter: Letter) -> u64 {
                self.0
                    .read::<Self>(None, "ask", &[letter])
                    .now_or_never()
                    .expect("it sends nothing")
            }

            fn relay(&mut self, ctx: &Ctx<Self>, letter: Letter) -> u64 {
                block_on(self.0.read(Some(ctx), "ask", &[letter]))
            }
        }
    };
}

quick!(Plain);
quick!(Restarting);

macro_rules! annotated {
    ($name:ident, $($event:literal)?, $($key:tt)*) => {
        #[plugin(manual, $($key)*)]
        struct $name(Mind);

        #[handlers]
        impl $name {
            #[on_start]
            fn start(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
                self.0.start(ctx)
            }

            #[on_stop]
            fn stop(&mut self, ctx: &Ctx<Self>) {
                self.0.stop(ctx);
            }

            #[on_notice]
            fn nudge(&mut self) {
                self.0.nudged();
            }

            #[on_req(concurrent = 3)]
            async fn overlap(&self, ctx: &Ctx<Self>, letter: Letter) -> u64 {
                self.0.overlap(ctx, letter).await
            }

            #[on_notice(priority)]
            async fn urgent(&mut self, ctx: &Ctx<Self>, letter: Letter) {
                self.0.read(Some(ctx), "urgent", &[letter]).await;
            }

            #[on_event($($event)?)]
            async fn event(&mut self, ctx: &Ctx<Self>, letter: &Letter) {
                self.0.read(Some(ctx), "event", std::slice::from_ref(letter)).await;
            }
        }

        #[handlers]
        impl Peer for $name {
            async fn ask(&mut self, ctx: &Ctx<Self>, letter: Letter) -> u64 {
                self.0.read(Some(ctx), "ask", &[letter]).await
            }

            async fn tell(&mut self, ctx: &Ctx<Self>, letter: Letter) {
                self.0.read(Some(ctx), "tell", &[letter]).await;
            }
        }
    };
}

annotated!(Plain,, provides = [Peer, Quick]);
annotated!(Restarting,, provides = [Peer, Quick], shared, on_panic = restart);
annotated!(Pooled, "eLetter", provides = [Peer], pool = 2, tasks = 2, on_panic = quarantine);

/// Runs a future on this thread. Unlike that of `futures`, it can do so inside another.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(std::thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
    let mut future = std::pin::pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => std::thread::park(),
        }
    }
}

/// Something that plugins can be added to.
pub(super) trait Host {
    type Added;

    fn take_value<P: Plugin + Send>(self, name: &str, plugin: P) -> Self::Added;
    fn take<P: Plugin>(
        self,
        name: &str,
        build: impl Fn(&Ctx<P>) -> Result<P, BoxError> + Send + Sync + 'static,
    ) -> Self::Added;
}

impl Host for EngineBuilder {
    type Added = Self;

    fn take_value<P: Plugin + Send>(self, name: &str, plugin: P) -> Self {
        self.plugin_as(name, plugin)
    }

    fn take<P: Plugin>(
        self,
        name: &str,
        build: impl Fn(&Ctx<P>) -> Result<P, BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.plugin_with(name, build)
    }
}

impl Host for &MainEngine {
    type Added = Result<(), PluginError>;

    fn take_value<P: Plugin + Send>(self, name: &str, plugin: P) -> Self::Added {
        self.add_plugin_as(name, plugin)
    }

    fn take<P: Plugin>(
        self,
        name: &str,
        build: impl Fn(&Ctx<P>) -> Result<P, BoxError> + Send + Sync + 'static,
    ) -> Self::Added {
        self.add_plugin_with(name, build)
    }
}

/// Replaces a node with another that carries on from it, or else with one that cannot be made.
pub(super) fn replace(engine: &MainEngine, at: usize, fails: bool) -> Result<(), PluginError> {
    macro_rules! replace_as {
        ($node:path) => {
            engine.replace_with(plan::name(at), move |$node(mind): &mut _| match fails {
                true => Err("as planned".into()),
                false => Ok($node(mind.clone())),
            })
        };
    }
    match at {
        0 => replace_as!(Plain),
        1 => replace_as!(Restarting),
        2 => replace_as!(Pooled),
        3 => replace_as!(ByHand::<3>),
        4 => replace_as!(ByHand::<4>),
        5 => replace_as!(ByHand::<5>),
        _ => replace_as!(ByHand::<6>),
    }
}

pub(super) fn add<H: Host>(host: H, at: usize, ledger: &Arc<Ledger>) -> H::Added {
    fn add_as<H: Host, P: Plugin + Send>(
        host: H,
        at: usize,
        ledger: Arc<Ledger>,
        wrap: fn(Mind) -> P,
    ) -> H::Added {
        if ledger.plan.nodes[at].is_value {
            return host.take_value(plan::name(at), wrap(Mind::new(ledger, at, 0)));
        }
        host.take(plan::name(at), move |ctx| {
            Ok(wrap(Mind::new(ledger.clone(), at, ctx.instance())))
        })
    }
    SHAPES.set(ledger.plan.nodes.clone());
    let ledger = ledger.clone();
    match at {
        0 => add_as(host, at, ledger, Plain),
        1 => add_as(host, at, ledger, Restarting),
        2 => add_as(host, at, ledger, Pooled),
        3 => add_as(host, at, ledger, ByHand::<3>),
        4 => add_as(host, at, ledger, ByHand::<4>),
        5 => add_as(host, at, ledger, ByHand::<5>),
        _ => add_as(host, at, ledger, ByHand::<6>),
    }
}
