use ek_core::prelude::*;

#[service]
trait Pricing {
    #[on_req]
    fn price(&mut self) -> u64;
}

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {}

fn _narrow(risk: RiskRef) -> PricingRef {
    risk.into()
}

fn main() {}
