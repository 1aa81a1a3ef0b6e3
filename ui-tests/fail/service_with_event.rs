use ek_core::prelude::*;

#[service]
trait Pricing {
    #[on_event]
    fn tick(&mut self, price: &u64);
}

fn main() {}
