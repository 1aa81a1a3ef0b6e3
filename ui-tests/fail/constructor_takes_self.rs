use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[new]
    fn new(&self) -> Self {
        Self
    }
}

fn main() {}
