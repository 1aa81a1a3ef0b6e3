//! The five plugins, and the two events that pass between them.

use std::fmt::Write;
use std::path::PathBuf;

use ek_core::prelude::*;

const TICKS: u64 = 200_000;
const TICKS_PER_ORDER: u64 = 100;
const CREDIT: u64 = 1_000_000;

pub struct Tick {
    pub sequence: u64,
    pub price: u64,
}

pub struct Placed {
    pub id: u64,
    pub price: u64,
}

#[plugin(publishes = [Tick])]
#[derive(Default)]
pub struct Feed;

#[handlers]
impl Feed {
    #[on_start]
    fn start(&mut self, ctx: &Ctx<Self>) {
        ctx.spawn(|feed| {
            for sequence in 1..=TICKS {
                feed.publish(Tick { sequence, price: 100 + sequence % 7 }).send()?;
            }
            feed.request_close();
            Ok(())
        });
    }
}

#[plugin(deps = [Risk, Orders])]
#[derive(Default)]
pub struct Strategy;

#[handlers]
impl Strategy {
    #[on_event]
    fn tick(&mut self, ctx: &Ctx<Self>, tick: &Tick) -> Result<(), BoxError> {
        if tick.sequence.is_multiple_of(TICKS_PER_ORDER)
            && ctx.dep::<Risk>().reserve(tick.price).wait()?
        {
            ctx.dep::<Orders>().place(tick.price).wait()??;
        }
        Ok(())
    }
}

#[plugin]
#[derive(Default)]
pub struct Risk {
    exposure: u64,
}

#[handlers]
impl Risk {
    /// Takes `amount` out of the credit line, if it fits.
    #[on_req]
    fn reserve(&mut self, amount: u64) -> bool {
        let fits = self.exposure + amount <= CREDIT;
        if fits {
            self.exposure += amount;
        }
        fits
    }
}

#[plugin(publishes = [Placed])]
#[derive(Default)]
pub struct Orders {
    last_id: u64,
}

#[handlers]
impl Orders {
    /// Places an order, and returns its id.
    #[on_req]
    fn place(&mut self, ctx: &Ctx<Self>, price: u64) -> Result<u64, SendError> {
        self.last_id += 1;
        ctx.publish(Placed { id: self.last_id, price }).send()?;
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
