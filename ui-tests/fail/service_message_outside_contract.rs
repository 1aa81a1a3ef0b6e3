use ek_core::prelude::*;

#[service]
trait Pricing {
    #[on_req]
    fn price(&mut self) -> u64;
}

#[plugin(provides = [Pricing])]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_req]
    fn reserve(&mut self, _amount: u64) {}
}

#[handlers]
impl Pricing for Risk {
    fn price(&mut self) -> u64 {
        1
    }
}

fn _use(pricing: PricingRef) {
    let _ = pricing.reserve(40).wait();
}

fn main() {}
