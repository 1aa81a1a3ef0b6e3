use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_req]
    #[on_notice]
    fn reserve(&mut self) {}
}

fn main() {}
