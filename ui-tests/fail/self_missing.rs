use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_notice]
    fn release(_amount: u64) {}
}

fn main() {}
