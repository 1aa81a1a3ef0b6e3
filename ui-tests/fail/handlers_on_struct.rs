use ek_core::prelude::*;

#[handlers]
struct Risk;

fn main() {}
