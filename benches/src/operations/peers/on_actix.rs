use actix::prelude::*;

use super::{Link, Peer};
use crate::work::MAILBOX;

#[derive(Default)]
pub struct Actix {
    total: u64,
    link: Option<Link<Addr<Self>>>,
}

struct Add(u64);
struct Pass(u64);

impl Message for Add {
    type Result = u64;
}

impl Message for Pass {
    type Result = ();
}

impl Message for Link<Addr<Actix>> {
    type Result = ();
}

impl Actor for Actix {
    type Context = Context<Self>;
}

impl Handler<Add> for Actix {
    type Result = u64;

    fn handle(&mut self, Add(number): Add, _: &mut Context<Self>) -> u64 {
        self.total += number;
        self.total
    }
}

impl Handler<Link<Addr<Self>>> for Actix {
    type Result = ();

    fn handle(&mut self, link: Link<Addr<Self>>, _: &mut Context<Self>) {
        self.link = Some(link);
    }
}

impl Handler<Pass> for Actix {
    type Result = ();

    fn handle(&mut self, Pass(hops): Pass, _: &mut Context<Self>) {
        self.total += 1;
        let link = self.link.as_ref().unwrap();
        match hops {
            0 => link.done.send(()).unwrap(),
            _ => link.next.do_send(Pass(hops - 1)),
        }
    }
}

impl Peer for Actix {
    type Address = Addr<Self>;
    const NAME: &str = "actix";
    const CAN_STEAL_WORK: bool = false;

    fn block_on<T>(future: impl Future<Output = T>) -> T {
        System::new().block_on(future)
    }

    async fn spawn() -> Addr<Self> {
        Self::create(|context| {
            context.set_mailbox_capacity(MAILBOX);
            Self::default()
        })
    }

    async fn ask(actor: &Addr<Self>, number: u64) -> u64 {
        actor.send(Add(number)).await.unwrap()
    }

    /// `do_send` ignores the bound, and the only way to wait for room is to ask.
    async fn tell(actor: &Addr<Self>, number: u64) {
        if let Err(full) = actor.try_send(Add(number)) {
            actor.send(full.into_inner()).await.unwrap();
        }
    }

    async fn link(actor: &Addr<Self>, link: Link<Addr<Self>>) {
        actor.send(link).await.unwrap();
    }

    async fn pass(actor: &Addr<Self>, hops: u64) {
        actor.do_send(Pass(hops));
    }
}
