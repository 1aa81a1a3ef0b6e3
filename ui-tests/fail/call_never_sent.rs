use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_req]
    fn reserve(&mut self, _amount: u64) {}
}

#[deny(unused_must_use)]
fn _use(risk: RiskRef) {
    risk.reserve(40);
}

fn main() {}
