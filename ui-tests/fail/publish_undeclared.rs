use ek_core::prelude::*;

struct Filled;
struct Rejected;

#[plugin(publishes = [Filled])]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_start]
    fn start(&mut self, ctx: &Ctx<Self>) -> Result<(), SendError> {
        ctx.publish(Rejected).send()
    }
}

fn main() {}
