//! An actor written by hand: a task, a bounded channel, and a oneshot for each reply.

use tokio::sync::{mpsc, oneshot};

use super::{Link, Peer};
use crate::work::{BY_HAND, MAILBOX};

pub struct Tokio;

type Address = mpsc::Sender<Mail>;

pub enum Mail {
    Ask(u64, oneshot::Sender<u64>),
    Tell(u64),
    Link(Link<Address>),
    Pass(u64),
}

async fn serve(mut mailbox: mpsc::Receiver<Mail>) {
    let mut total = 0;
    let mut link = None;
    while let Some(mail) = mailbox.recv().await {
        match mail {
            Mail::Ask(number, reply) => {
                total += number;
                reply.send(total).unwrap();
            }
            Mail::Tell(number) => total += number,
            Mail::Link(new) => link = Some(new),
            Mail::Pass(hops) => {
                total += 1;
                let link = link.as_ref().unwrap();
                match hops {
                    0 => link.done.send(()).unwrap(),
                    _ => link.next.try_send(Mail::Pass(hops - 1)).unwrap(),
                }
            }
        }
    }
}

impl Peer for Tokio {
    type Address = Address;
    const NAME: &str = BY_HAND;

    async fn spawn() -> Address {
        let (address, mailbox) = mpsc::channel(MAILBOX);
        tokio::spawn(serve(mailbox));
        address
    }

    async fn ask(actor: &Address, number: u64) -> u64 {
        let (reply, answer) = oneshot::channel();
        actor.send(Mail::Ask(number, reply)).await.unwrap();
        answer.await.unwrap()
    }

    async fn tell(actor: &Address, number: u64) {
        actor.send(Mail::Tell(number)).await.unwrap();
    }

    async fn link(actor: &Address, link: Link<Address>) {
        actor.send(Mail::Link(link)).await.unwrap();
        // Once this is answered, the task has started and taken the link.
        Self::ask(actor, 0).await;
    }

    async fn pass(actor: &Address, hops: u64) {
        actor.send(Mail::Pass(hops)).await.unwrap();
    }
}
