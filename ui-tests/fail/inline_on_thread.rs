use ek_core::prelude::*;

#[plugin(thread)]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_req(inline)]
    fn check(&mut self) {}
}

fn main() {}
