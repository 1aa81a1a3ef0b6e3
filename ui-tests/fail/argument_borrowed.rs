use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_req]
    fn reserve(&mut self, _account: &str) {}
}

fn _use(risk: RiskRef) {
    let _ = risk.reserve("a").wait();
}

fn main() {}
