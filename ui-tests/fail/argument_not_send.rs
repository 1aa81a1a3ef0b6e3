use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_req]
    fn reserve(&mut self, _id: u8, _amount: std::rc::Rc<u64>) {}
}

fn main() {}
