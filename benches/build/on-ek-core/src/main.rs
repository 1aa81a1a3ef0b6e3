use ek_core::prelude::*;

pub struct Tick { pub price: u64 }
pub struct Filled { pub price: u64 }

#[plugin]
#[derive(Default)]
pub struct Risk { exposure: u64 }

#[handlers]
impl Risk {
    /// Becomes `RiskRef::reserve`, with this comment.
    #[on_req]
    fn reserve(&mut self, amount: u64) -> bool {
        let fits = self.exposure + amount <= 1_000;
        if fits { self.exposure += amount; }
        fits
    }

    #[on_notice]
    fn release(&mut self, amount: u64) { self.exposure -= amount; }
}

#[plugin(deps = [Risk], publishes = [Filled])]
#[derive(Default)]
pub struct Trader;

#[handlers]
impl Trader {
    #[on_event]
    fn tick(&mut self, ctx: &Ctx<Self>, tick: &Tick) -> Result<(), BoxError> {
        if ctx.dep::<Risk>().reserve(tick.price).wait()? {
            ctx.publish(Filled { price: tick.price }).send()?;
        }
        Ok(())
    }
}

fn main() -> Result<(), BoxError> {
    let engine = MainEngine::builder().discover().start()?;
    engine.publish(Tick { price: 40 }).send()?;
    engine.settle()?;
    engine.get::<Risk>()?.release(40).send()?;
    engine.close()?;
    Ok(())
}
