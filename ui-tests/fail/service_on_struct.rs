use ek_core::prelude::*;

#[service]
struct Pricing;

fn main() {}
