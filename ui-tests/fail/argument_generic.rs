use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_notice]
    fn release<T>(&mut self, _amount: T) {}
}

fn main() {}
