use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_event]
    fn bytes(&mut self, _bytes: &[u8]) {}
}

fn main() {}
