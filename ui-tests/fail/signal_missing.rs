use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_signal]
    fn reload(&mut self) {}
}

fn main() {}
