use std::marker::PhantomData;

use ractor::{ActorProcessingErr, ActorRef};

use super::{Actor, Host, Library};

pub struct Ractor;

/// ractor keeps an actor's behaviour apart from its state.
struct Behaviour<A>(PhantomData<fn(A)>);

impl<A: Actor> ractor::Actor for Behaviour<A> {
    type Msg = A::Message;
    type State = Host<Ractor, A>;
    type Arguments = Host<Ractor, A>;

    async fn pre_start(
        &self,
        _: ActorRef<A::Message>,
        host: Self::State,
    ) -> Result<Self::State, ActorProcessingErr> {
        Ok(host)
    }

    async fn handle(
        &self,
        _: ActorRef<A::Message>,
        message: A::Message,
        host: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        host.deliver(message);
        Ok(())
    }
}

impl Library for Ractor {
    type Address<A: Actor> = ActorRef<A::Message>;
    const NAME: &str = "ractor";

    async fn spawn<A: Actor>(host: Host<Self, A>) -> Self::Address<A> {
        ractor::Actor::spawn(None, Behaviour::<A>(PhantomData), host).await.unwrap().0
    }

    fn send<A: Actor>(to: &Self::Address<A>, message: A::Message) {
        assert!(to.cast(message).is_ok());
    }
}
