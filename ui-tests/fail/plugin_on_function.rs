use ek_core::prelude::*;

#[plugin]
fn risk() {}

fn main() {}
