//! The plugins that a random engine is made of: hand-written ones, which take their whole shape
//! from the plan, and annotated ones, which have stubs. All leave their work to a [`Mind`].

use std::cell::RefCell;
use std::sync::Arc;

use ek_core::prelude::*;
use ek_core::{Dep, EngineBuilder, Envelope, Options, Plugin, Route};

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
            Route::event::<Letter>("event"),
            Route::topic::<Letter>("topic", "eLetter").all(),
        ]
    }

    fn options() -> Options {
        SHAPES.with_borrow(|shapes| shapes[AT].options.clone())
    }

    fn on_start(&mut self, _: &Ctx<Self>) -> Result<(), BoxError> {
        self.0.start()
    }

    fn on_stop(&mut self, _: &Ctx<Self>) -> Result<(), BoxError> {
        self.0.stop();
        Ok(())
    }

    async fn on_mail_async(&mut self, _: &Ctx<Self>, mail: &mut Envelope) -> Result<(), BoxError> {
        match mail.route() {
            "ask" => {
                let number = self.0.read("ask", &[mail.take::<Letter>()?]).await;
                return mail.reply(number);
            }
            route @ ("tell" | "urgent") => self.0.read(route, &mail.take_batch::<Letter>()?).await,
            route => self.0.read(route, std::slice::from_ref(mail.event()?)).await,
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

macro_rules! annotated {
    ($name:ident, $($event:literal)?, $($key:tt)*) => {
        #[plugin(manual, provides = [Peer], $($key)*)]
        struct $name(Mind);

        #[handlers]
        impl $name {
            #[on_start]
            fn start(&mut self) -> Result<(), BoxError> {
                self.0.start()
            }

            #[on_stop]
            fn stop(&mut self) {
                self.0.stop();
            }

            #[on_notice(priority)]
            async fn urgent(&mut self, letter: Letter) {
                self.0.read("urgent", &[letter]).await;
            }

            #[on_event($($event)?)]
            async fn event(&mut self, letter: &Letter) {
                self.0.read("event", std::slice::from_ref(letter)).await;
            }
        }

        #[handlers]
        impl Peer for $name {
            async fn ask(&mut self, letter: Letter) -> u64 {
                self.0.read("ask", &[letter]).await
            }

            async fn tell(&mut self, letter: Letter) {
                self.0.read("tell", &[letter]).await;
            }
        }
    };
}

annotated!(Plain,,);
annotated!(Restarting,, shared, on_panic = restart);
annotated!(Pooled, "eLetter", pool = 2, on_panic = quarantine);

/// Something that plugins can be added to.
pub(super) trait Host {
    type Added;
    fn take<P: Plugin>(
        self,
        name: &str,
        build: impl Fn(&Ctx<P>) -> Result<P, BoxError> + Send + Sync + 'static,
    ) -> Self::Added;
}

impl Host for EngineBuilder {
    type Added = Self;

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

    fn take<P: Plugin>(
        self,
        name: &str,
        build: impl Fn(&Ctx<P>) -> Result<P, BoxError> + Send + Sync + 'static,
    ) -> Self::Added {
        self.add_plugin_with(name, build)
    }
}

pub(super) fn add<H: Host>(host: H, at: usize, ledger: &Arc<Ledger>) -> H::Added {
    fn add_as<H: Host, P: Plugin>(
        host: H,
        at: usize,
        ledger: Arc<Ledger>,
        wrap: fn(Mind) -> P,
    ) -> H::Added {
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
