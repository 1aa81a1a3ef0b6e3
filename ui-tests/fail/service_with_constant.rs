use ek_core::prelude::*;

#[service]
trait Pricing {
    const SPREAD: u64;
}

fn main() {}
