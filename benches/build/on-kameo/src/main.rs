use kameo::prelude::*;

#[derive(Actor, Default)]
struct Risk {
    exposure: u64,
}

struct Reserve(u64);
struct Release(u64);
struct Tick(u64);

impl Message<Reserve> for Risk {
    type Reply = bool;

    async fn handle(&mut self, Reserve(amount): Reserve, _: &mut Context<Self, bool>) -> bool {
        let fits = self.exposure + amount <= 1_000;
        if fits {
            self.exposure += amount;
        }
        fits
    }
}

impl Message<Release> for Risk {
    type Reply = ();

    async fn handle(&mut self, Release(amount): Release, _: &mut Context<Self, ()>) {
        self.exposure -= amount;
    }
}

#[derive(Actor)]
struct Trader {
    risk: ActorRef<Risk>,
}

impl Message<Tick> for Trader {
    type Reply = bool;

    async fn handle(&mut self, Tick(price): Tick, _: &mut Context<Self, bool>) -> bool {
        self.risk.ask(Reserve(price)).await.unwrap_or(false)
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let risk = Risk::spawn_default();
    let trader = Trader::spawn(Trader { risk: risk.clone() });
    trader.ask(Tick(40)).await?;
    risk.tell(Release(40)).await?;
    trader.stop_gracefully().await?;
    risk.stop_gracefully().await?;
    Ok(())
}
