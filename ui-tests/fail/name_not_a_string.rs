use ek_core::prelude::*;

#[plugin(name = risk)]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {}

fn main() {}
