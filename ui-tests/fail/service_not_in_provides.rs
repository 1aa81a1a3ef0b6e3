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

#[handlers]
impl Pricing for Risk {
    fn price(&mut self) -> u64 {
        1
    }
}

fn main() {}
