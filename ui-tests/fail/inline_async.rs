use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_req(inline)]
    async fn check(&mut self) {}
}

fn main() {}
