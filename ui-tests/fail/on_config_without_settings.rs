use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_config]
    fn apply(&mut self) {}
}

fn main() {}
