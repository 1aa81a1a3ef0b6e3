use ek_core::prelude::*;

#[service]
trait Pricing<T> {
    #[on_req]
    fn price(&mut self) -> T;
}

fn main() {}
