use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_signal(SIGKILL)]
    fn killed(&mut self) {}
}

fn main() {}
