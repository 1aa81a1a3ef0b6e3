use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
enum Risk {
    #[default]
    Low,
}

#[handlers]
impl Risk {}

fn main() {}
