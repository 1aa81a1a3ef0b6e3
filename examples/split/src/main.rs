//! The trading example's plugins, unchanged, in three processes. With `nats-server -js` running:
//!
//! `cargo run --release -p split -- ROLE examples/split/nats.toml`, for `desk` first, and then for
//! `strategy` and `feed`. Each ends when its work is done, and the desk writes `trading-journal.csv`.

#[path = "../../trading/plugins.rs"]
mod plugins;

use ek_core::prelude::*;
use ek_nats::OverNats;

use plugins::*;

/// Ends the strategy's process and the desk's.
#[plugin]
#[derive(Default)]
struct Bell;

#[handlers]
impl Bell {
    #[on_event]
    fn tick(&self, ctx: &Ctx<Self>, tick: &Tick) {
        if tick.sequence == TICKS {
            ctx.request_close();
        }
    }

    #[on_event]
    fn placed(&self, ctx: &Ctx<Self>, order: &Placed) {
        if order.id == TICKS / TICKS_PER_ORDER {
            ctx.request_close();
        }
    }
}

fn main() -> Result<(), BoxError> {
    const USAGE: &str = "usage: split desk|strategy|feed CONFIG.toml";
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [role, file] = &args[..] else { return Err(USAGE.into()) };
    let builder = MainEngine::builder().config_file(file).with::<Bell>();
    let builder = match role.as_str() {
        "feed" => builder.with::<Feed>().send_events::<Tick>("tick"),
        "strategy" => builder
            .with::<Strategy>()
            .receive_events::<Tick>("tick")
            .import::<dyn Credit>("credit")
            .import::<dyn Broker>("broker"),
        "desk" => builder
            .with::<Risk>()
            .with::<Orders>()
            .plugin(Journal::new("trading-journal.csv".into()))
            .export::<dyn Credit>("credit")
            .export::<dyn Broker>("broker"),
        _ => return Err(USAGE.into()),
    };
    let engine = builder.handle_signals().start()?;
    println!("{role} is running");
    engine.run()?;
    print!("{}", engine.stats());
    Ok(())
}
