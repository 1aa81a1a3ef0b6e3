use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_notice]
    unsafe fn release(&mut self) {}
}

fn main() {}
