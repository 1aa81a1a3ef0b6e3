use ek_core::prelude::*;

#[service]
trait Pricing {
    #[on_req(inline)]
    fn price(&mut self) -> u64;
}

#[plugin(provides = [Pricing])]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {}

#[handlers]
impl Pricing for Risk {
    async fn price(&mut self) -> u64 {
        1
    }
}

fn main() {}
