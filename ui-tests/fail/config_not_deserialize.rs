use ek_core::prelude::*;

struct Settings;

#[plugin(config = Settings)]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {}

fn main() {}
