//! A shop whose journal is too slow, to look at in the console. Ctrl-C stops it.
//!
//! `cargo run --release -p ek-console --example shop -- plugins/ek-console/examples/shop.toml`

use std::time::Duration;

use ek_console::Console;
use ek_core::prelude::*;
use serde::Deserialize;

#[derive(Clone)]
struct Order {
    customer: u64,
}

#[derive(Deserialize)]
struct Demand {
    per_second: u64,
    customers: u64,
}

#[plugin(config = Demand, publishes = [Order])]
struct Feed;

#[handlers]
impl Feed {
    #[new]
    fn new(ctx: &Ctx<Self>, demand: Demand) -> Self {
        ctx.spawn(move |feed| {
            let mut customers = (0..demand.customers).cycle();
            while feed.sleep(Duration::from_millis(10)) {
                for customer in customers.by_ref().take(demand.per_second.div_ceil(100) as usize) {
                    feed.publish(Order { customer }).send()?;
                }
            }
            Ok(())
        });
        Self
    }
}

#[plugin(deps = [Risk, Account], publishes = [Order])]
#[derive(Default)]
struct Orders;

#[handlers]
impl Orders {
    #[on_event]
    fn order(&self, ctx: &Ctx<Self>, order: &Order) -> Result<(), BoxError> {
        if ctx.dep::<Risk>().allows(order.customer).wait()? {
            ctx.dep::<Account>().at(order.customer).charge().send()?;
            ctx.publish(order.clone()).send()?;
        }
        Ok(())
    }
}

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_req(inline)]
    fn allows(&self, customer: u64) -> bool {
        customer % 20 != 19
    }
}

#[plugin(name = "accounts", keyed = u64)]
#[derive(Default)]
struct Account(u64);

#[handlers]
impl Account {
    #[on_notice]
    fn charge(&mut self) {
        self.0 += 1;
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Behaviour {
    /// How long it takes over each order.
    #[serde(deserialize_with = "ek_core::duration")]
    delay: Duration,
    /// What it panics with, at its first order.
    panic: Option<String>,
}

/// Passes orders on. The file has any number of these.
#[plugin(manual, config = Behaviour, publishes = [Order], on_panic = quarantine)]
struct Stage(Behaviour);

#[handlers]
impl Stage {
    #[new]
    fn new(behaviour: Behaviour) -> Self {
        Self(behaviour)
    }

    #[on_event]
    fn order(&self, ctx: &Ctx<Self>, order: &Order) -> Result<(), SendError> {
        if let Some(message) = &self.0.panic {
            panic!("{message}");
        }
        std::thread::sleep(self.0.delay);
        ctx.publish(order.clone()).send()
    }
}

fn main() -> Result<(), BoxError> {
    let file = std::env::args_os().nth(1).ok_or("usage: shop FILE")?;
    let builder = MainEngine::builder().discover().with::<Console>();
    Ok(builder.inputs("orders", ["feed"]).source::<Stage>("stage").config_file(file).run()?)
}
