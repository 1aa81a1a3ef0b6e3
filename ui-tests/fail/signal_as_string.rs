use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_signal("HUP")]
    fn reload(&mut self) {}
}

fn main() {}
