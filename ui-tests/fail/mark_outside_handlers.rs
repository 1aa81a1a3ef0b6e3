use ek_core::prelude::*;

struct Risk;

impl Risk {
    #[on_req]
    fn reserve(&mut self) {}
}

fn main() {}
