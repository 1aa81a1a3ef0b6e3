//! The five plugins, with the two events and two services that they have between them.

use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;

use ek_core::prelude::*;
use serde::{Deserialize, Serialize};

pub const TICKS: u64 = 200_000;
pub const TICKS_PER_ORDER: u64 = 100;
const CREDIT: u64 = 1_000_000;

#[derive(Serialize, Deserialize)]
pub struct Tick {
    pub sequence: u64,
    pub price: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Placed {
    pub id: u64,
    pub price: u64,
}

#[service]
pub trait Credit {
    /// Takes `amount` out of the credit line, if it fits.
    #[on_req(inline)]
    fn reserve(&mut self, amount: u64) -> bool;
}

#[service]
pub trait Broker {
    /// Places an order, and returns its id.
    #[on_req(inline)]
    fn place(&mut self, price: u64) -> Result<u64, String>;
}

#[plugin(publishes = [Tick])]
#[derive(Default)]
pub struct Feed {
    /// It publishes about 1,000 ticks a second, and not all at once.
    pub is_paced: bool,
}

#[handlers]
impl Feed {
    #[on_start]
    fn start(&mut self, ctx: &Ctx<Self>) {
        let is_paced = self.is_paced;
        ctx.spawn(move |feed| {
            for sequence in 1..=TICKS {
                if is_paced && !feed.sleep(Duration::from_millis(1)) {
                    break;
                }
                feed.publish(Tick { sequence, price: 100 + sequence % 7 }).send()?;
            }
            feed.request_close();
            Ok(())
        });
    }
}

#[plugin(deps = [dyn Credit, dyn Broker])]
#[derive(Default)]
pub struct Strategy;

#[handlers]
impl Strategy {
    #[on_event]
    fn tick(&mut self, ctx: &Ctx<Self>, tick: &Tick) -> Result<(), BoxError> {
        if tick.sequence.is_multiple_of(TICKS_PER_ORDER)
            && ctx.dep::<dyn Credit>().reserve(tick.price).wait()?
        {
            ctx.dep::<dyn Broker>().place(tick.price).wait()??;
        }
        Ok(())
    }
}

#[plugin(provides = [Credit])]
#[derive(Default)]
pub struct Risk {
    pub exposure: u64,
}

#[handlers]
impl Credit for Risk {
    fn reserve(&mut self, amount: u64) -> bool {
        let fits = self.exposure + amount <= CREDIT;
        if fits {
            self.exposure += amount;
        }
        fits
    }
}

#[plugin(provides = [Broker], publishes = [Placed])]
#[derive(Default)]
pub struct Orders {
    last_id: u64,
}

#[handlers]
impl Broker for Orders {
    fn place(&mut self, ctx: &Ctx<Self>, price: u64) -> Result<u64, String> {
        self.last_id += 1;
        ctx.publish(Placed { id: self.last_id, price }).send().map_err(|it| it.to_string())?;
        Ok(self.last_id)
    }
}

/// It needs a path, so `main` builds it.
#[plugin(manual)]
pub struct Journal {
    path: PathBuf,
    lines: String,
}

#[handlers]
impl Journal {
    pub fn new(path: PathBuf) -> Self {
        Self { path, lines: String::new() }
    }

    #[on_event]
    fn placed(&mut self, order: &Placed) -> std::fmt::Result {
        writeln!(self.lines, "{},{}", order.id, order.price)
    }

    #[on_stop]
    fn write(&mut self) -> Result<(), String> {
        std::fs::write(&self.path, &self.lines).map_err(|error| format!("{:?}: {error}", self.path))
    }
}
