use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_req]
    fn reserve(self) {}
}

fn _use(risk: RiskRef) {
    let _ = risk.reserve().wait();
}

fn main() {}
