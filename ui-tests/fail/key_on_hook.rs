use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_start(priority)]
    fn start(&mut self) {}
}

fn main() {}
