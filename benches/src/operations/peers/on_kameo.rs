use kameo::error::Infallible;
use kameo::prelude::*;

use super::{Link, Peer};
use crate::work::MAILBOX;

#[derive(Default)]
pub struct Kameo {
    total: u64,
    link: Option<Link<ActorRef<Self>>>,
}

pub struct Add(u64);
pub struct Pass(u64);

impl Actor for Kameo {
    type Args = Self;
    type Error = Infallible;

    async fn on_start(actor: Self, _: ActorRef<Self>) -> Result<Self, Infallible> {
        Ok(actor)
    }
}

impl Message<Add> for Kameo {
    type Reply = u64;

    async fn handle(&mut self, Add(number): Add, _: &mut Context<Self, u64>) -> u64 {
        self.total += number;
        self.total
    }
}

impl Message<Link<ActorRef<Self>>> for Kameo {
    type Reply = ();

    async fn handle(&mut self, link: Link<ActorRef<Self>>, _: &mut Context<Self, ()>) {
        self.link = Some(link);
    }
}

impl Message<Pass> for Kameo {
    type Reply = ();

    async fn handle(&mut self, Pass(hops): Pass, _: &mut Context<Self, ()>) {
        self.total += 1;
        let link = self.link.as_ref().unwrap();
        match hops {
            0 => link.done.send(()).unwrap(),
            _ => link.next.tell(Pass(hops - 1)).try_send().unwrap(),
        }
    }
}

impl Peer for Kameo {
    type Address = ActorRef<Self>;
    const NAME: &str = "kameo";

    async fn spawn() -> ActorRef<Self> {
        Self::spawn_with_mailbox(Self::default(), mailbox::bounded(MAILBOX))
    }

    async fn ask(actor: &ActorRef<Self>, number: u64) -> u64 {
        actor.ask(Add(number)).send().await.unwrap()
    }

    async fn tell(actor: &ActorRef<Self>, number: u64) {
        actor.tell(Add(number)).send().await.unwrap();
    }

    async fn link(actor: &ActorRef<Self>, link: Link<ActorRef<Self>>) {
        assert!(actor.ask(link).send().await.is_ok());
    }

    async fn pass(actor: &ActorRef<Self>, hops: u64) {
        actor.tell(Pass(hops)).send().await.unwrap();
    }
}
