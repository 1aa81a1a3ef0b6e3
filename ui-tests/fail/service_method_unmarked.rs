use ek_core::prelude::*;

#[service]
trait Pricing {
    fn price(&mut self) -> u64;
}

fn main() {}
