use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_req]
    fn reserve(&mut self, _amount: u64) {}
}

fn _use(risk: RiskRef) {
    let _ = risk.release(40).send();
}

fn main() {}
