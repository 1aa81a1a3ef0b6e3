use tokio::sync::mpsc;

use super::{Actor, Host, Library};
use crate::work::BY_HAND;

pub struct Tokio;

impl Library for Tokio {
    type Address<A: Actor> = mpsc::UnboundedSender<A::Message>;
    const NAME: &str = BY_HAND;

    async fn spawn<A: Actor>(mut host: Host<Self, A>) -> Self::Address<A> {
        let (address, mut mailbox) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Some(message) = mailbox.recv().await {
                host.deliver(message);
            }
        });
        address
    }

    fn send<A: Actor>(to: &Self::Address<A>, message: A::Message) {
        to.send(message).unwrap();
    }
}
