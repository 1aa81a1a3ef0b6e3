use ek_core::prelude::*;

#[service]
trait Pricing {
    #[on_req]
    fn price(&mut self, reply: Reply<u64>);
}

#[plugin(provides = [Pricing])]
#[derive(Default)]
struct Risk;

#[handlers]
impl Pricing for Risk {
    fn price(&mut self) -> u8 {
        1
    }
}

fn main() {}
