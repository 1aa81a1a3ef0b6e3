use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[new]
    fn new() -> Self {
        Self
    }

    #[new]
    fn other() -> Self {
        Self
    }
}

fn main() {}
