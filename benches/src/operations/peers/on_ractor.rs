use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort};

use super::{Link, Peer};

pub struct Ractor;

#[derive(Default)]
pub struct State {
    total: u64,
    link: Option<Link<ActorRef<Mail>>>,
}

pub enum Mail {
    Ask(u64, RpcReplyPort<u64>),
    Tell(u64),
    Link(Link<ActorRef<Mail>>),
    Pass(u64),
}

impl Actor for Ractor {
    type Msg = Mail;
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Mail>, (): ()) -> Result<State, ActorProcessingErr> {
        Ok(State::default())
    }

    async fn handle(
        &self,
        _: ActorRef<Mail>,
        mail: Mail,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        match mail {
            Mail::Ask(number, reply) => {
                state.total += number;
                reply.send(state.total)?;
            }
            Mail::Tell(number) => state.total += number,
            Mail::Link(link) => state.link = Some(link),
            Mail::Pass(hops) => {
                state.total += 1;
                let link = state.link.as_ref().unwrap();
                match hops {
                    0 => link.done.send(())?,
                    _ => assert!(link.next.cast(Mail::Pass(hops - 1)).is_ok()),
                }
            }
        }
        Ok(())
    }
}

impl Peer for Ractor {
    type Address = ActorRef<Mail>;
    const NAME: &str = "ractor";

    async fn spawn() -> ActorRef<Mail> {
        <Self as Actor>::spawn(None, Self, ()).await.unwrap().0
    }

    async fn ask(actor: &ActorRef<Mail>, number: u64) -> u64 {
        actor.call(|reply| Mail::Ask(number, reply), None).await.ok().unwrap().unwrap()
    }

    async fn tell(actor: &ActorRef<Mail>, number: u64) {
        assert!(actor.cast(Mail::Tell(number)).is_ok());
    }

    async fn link(actor: &ActorRef<Mail>, link: Link<ActorRef<Mail>>) {
        assert!(actor.cast(Mail::Link(link)).is_ok());
        // Once this is answered, the link has been taken.
        Self::ask(actor, 0).await;
    }

    async fn pass(actor: &ActorRef<Mail>, hops: u64) {
        assert!(actor.cast(Mail::Pass(hops)).is_ok());
    }
}
