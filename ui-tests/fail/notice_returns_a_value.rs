use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_notice]
    fn release(&mut self) -> u64 {
        1
    }
}

fn main() {}
