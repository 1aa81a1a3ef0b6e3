use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk(std::rc::Rc<u64>);

#[handlers]
impl Risk {
    #[on_req(inline)]
    fn check(&mut self) {}
}

fn main() {}
