use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_req(batch = 8)]
    fn reserve(&mut self) {}
}

fn main() {}
