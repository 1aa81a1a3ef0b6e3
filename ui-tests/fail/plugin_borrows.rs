use ek_core::prelude::*;

#[plugin(manual)]
struct Risk<'a>(&'a str);

fn main() {}
