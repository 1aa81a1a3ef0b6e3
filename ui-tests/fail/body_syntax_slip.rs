use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_req]
    fn reserve(&mut self, amount: u64) -> u64 {
        let total = amount +;
        total
    }

    #[on_notice]
    fn release(&mut self) {}
}

fn _use(risk: RiskRef) {
    let _ = (risk.reserve(1).wait(), risk.release().send());
}

fn main() {}
