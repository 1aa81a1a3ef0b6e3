use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[cfg_attr(all(), on_req)]
    fn reserve(&mut self) {}
}

fn main() {}
