// The plugins that the examples in the API's documentation use.

use std::time::Duration;

use ek_core::prelude::*;

pub struct Tick {
    pub price: u64,
}

#[plugin(manual)]
#[derive(Default)]
pub struct Risk {
    exposure: u64,
}

#[handlers]
impl Risk {
    #[on_req]
    fn reserve(&mut self, amount: u64) -> bool {
        let fits = self.exposure + amount <= 1_000;
        if fits {
            self.exposure += amount;
        }
        fits
    }

    #[on_notice]
    fn release(&mut self, amount: u64) {
        self.exposure = self.exposure.saturating_sub(amount);
    }

    #[on_event]
    fn tick(&mut self, _tick: &Tick) {}
}

#[service]
pub trait Pricing {
    #[on_req]
    fn price(&mut self, symbol: String) -> u64;
}

fn started() -> Result<MainEngine, PluginError> {
    MainEngine::builder().with::<Risk>().start()
}
