use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_event]
    fn tick(&mut self) {}
}

fn main() {}
