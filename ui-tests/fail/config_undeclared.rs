use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[new]
    fn new(_limit: u64) -> Self {
        Self
    }
}

fn main() {}
