use xtra::prelude::*;

use super::{Link, Peer};
use crate::work::MAILBOX;

#[derive(Default)]
pub struct Xtra {
    total: u64,
    link: Option<Link<Address<Self>>>,
}

struct Add(u64);
struct Pass(u64);

impl Actor for Xtra {
    type Stop = ();

    async fn stopped(self) {}
}

impl Handler<Add> for Xtra {
    type Return = u64;

    async fn handle(&mut self, Add(number): Add, _: &mut Context<Self>) -> u64 {
        self.total += number;
        self.total
    }
}

impl Handler<Link<Address<Self>>> for Xtra {
    type Return = ();

    async fn handle(&mut self, link: Link<Address<Self>>, _: &mut Context<Self>) {
        self.link = Some(link);
    }
}

impl Handler<Pass> for Xtra {
    type Return = ();

    async fn handle(&mut self, Pass(hops): Pass, _: &mut Context<Self>) {
        self.total += 1;
        let link = self.link.as_ref().unwrap();
        match hops {
            0 => link.done.send(()).unwrap(),
            _ => drop(link.next.send(Pass(hops - 1)).detach().await.unwrap()),
        }
    }
}

impl Peer for Xtra {
    type Address = Address<Self>;
    const NAME: &str = "xtra";

    async fn spawn() -> Address<Self> {
        xtra::spawn_tokio(Self::default(), Mailbox::bounded(MAILBOX))
    }

    async fn ask(actor: &Address<Self>, number: u64) -> u64 {
        actor.send(Add(number)).await.unwrap()
    }

    async fn tell(actor: &Address<Self>, number: u64) {
        drop(actor.send(Add(number)).detach().await.unwrap());
    }

    async fn link(actor: &Address<Self>, link: Link<Address<Self>>) {
        actor.send(link).await.unwrap();
    }

    async fn pass(actor: &Address<Self>, hops: u64) {
        drop(actor.send(Pass(hops)).detach().await.unwrap());
    }
}
