use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

fn main() {}
