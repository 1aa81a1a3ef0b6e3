use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_event("eText")]
    fn text(&mut self, _message: &str) {}
}

fn main() {}
