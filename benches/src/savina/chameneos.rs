//! Creatures go to a mall, which pairs them. Both take a colour that follows from their two, and go
//! back. Once the mall has held all its meetings, each creature reports how many it had.

use std::sync::Arc;

use ek_core::prelude::*;

use super::actor::{Actor, Post, Script};
use super::reports::{Expected, Reporter};
use crate::engines::{self, start_with_many};

const CREATURES: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Colour {
    Red,
    Yellow,
    Blue,
}

impl Colour {
    /// The same colour if both have it, and otherwise the third.
    fn complement(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Self::Red, Self::Yellow) | (Self::Yellow, Self::Red) => Self::Blue,
            (Self::Red, Self::Blue) | (Self::Blue, Self::Red) => Self::Yellow,
            _ => Self::Red,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Visitor {
    place: usize,
    colour: Colour,
}

/// What a creature knows.
pub struct Life {
    me: Visitor,
    meetings: u64,
}

impl Life {
    fn new(place: usize) -> Self {
        let colour = [Colour::Red, Colour::Yellow, Colour::Blue][place % 3];
        Self { me: Visitor { place, colour }, meetings: 0 }
    }

    fn meet(&mut self, other: Visitor) {
        self.me.colour = self.me.colour.complement(other.colour);
        self.meetings += 1;
    }

    fn follow(&mut self, other: Visitor) {
        self.me.colour = other.colour;
        self.meetings += 1;
    }
}

/// What the mall knows.
pub struct Pairing {
    meetings_left: u64,
    waiting: Option<usize>,
}

enum Admission {
    Wait,
    MeetWith(usize),
    Closed,
}

impl Pairing {
    fn new(meetings: u64) -> Self {
        Self { meetings_left: meetings, waiting: None }
    }

    fn admit(&mut self, visitor: Visitor) -> Admission {
        if self.meetings_left == 0 {
            Admission::Closed
        } else if let Some(partner) = self.waiting.take() {
            self.meetings_left -= 1;
            Admission::MeetWith(partner)
        } else {
            self.waiting = Some(visitor.place);
            Admission::Wait
        }
    }
}

fn expected(meetings: u64) -> Expected {
    Expected { reports: CREATURES, sum: 2 * meetings }
}

#[plugin(manual)]
struct Mall {
    pairing: Pairing,
    creatures: Arc<[CreatureRef]>,
}

#[handlers]
impl Mall {
    #[on_req]
    fn link(&mut self, creatures: Arc<[CreatureRef]>) {
        self.creatures = creatures;
    }

    #[on_notice]
    fn visit(&mut self, visitor: Visitor) -> Result<(), SendError> {
        match self.pairing.admit(visitor) {
            Admission::Wait => Ok(()),
            Admission::MeetWith(partner) => self.creatures[partner].meet(visitor).send(),
            Admission::Closed => self.creatures[visitor.place].fade().send(),
        }
    }
}

#[plugin(manual, deps = [Mall])]
struct Creature {
    life: Life,
    creatures: Arc<[CreatureRef]>,
    reporter: Reporter,
}

#[handlers]
impl Creature {
    #[on_req]
    fn link(&mut self, creatures: Arc<[CreatureRef]>) {
        self.creatures = creatures;
    }

    #[on_notice]
    fn set_out(&mut self, ctx: &Ctx<Self>) -> Result<(), SendError> {
        ctx.dep::<Mall>().visit(self.life.me).send()
    }

    #[on_notice]
    fn meet(&mut self, ctx: &Ctx<Self>, other: Visitor) -> Result<(), SendError> {
        self.life.meet(other);
        self.creatures[other.place].follow(self.life.me).send()?;
        self.set_out(ctx)
    }

    #[on_notice]
    fn follow(&mut self, ctx: &Ctx<Self>, other: Visitor) -> Result<(), SendError> {
        self.life.follow(other);
        self.set_out(ctx)
    }

    #[on_notice]
    fn fade(&mut self) -> Result<(), BoxError> {
        Ok(self.reporter.send(self.life.meetings)?)
    }
}

pub fn ours(meetings: u64) -> f64 {
    let (reporter, reports) = std::sync::mpsc::channel();
    let mall = Mall { pairing: Pairing::new(meetings), creatures: Arc::default() };
    let creature = |place| Creature {
        life: Life::new(place),
        creatures: Arc::default(),
        reporter: reporter.clone(),
    };
    let (engine, creatures) = start_with_many(engines::builder().plugin(mall), CREATURES, creature);
    let creatures: Arc<[_]> = creatures.into();
    engine.get::<Mall>().unwrap().link(creatures.clone()).wait().unwrap();
    for creature in creatures.iter() {
        creature.link(creatures.clone()).wait().unwrap();
    }
    expected(meetings).time(engine, reports, || {
        for creature in creatures.iter() {
            creature.set_out().send().unwrap();
        }
    })
}

const MALL: usize = CREATURES;

pub enum Role {
    Creature(Life),
    Mall(Pairing),
}

pub enum Message {
    Visit(Visitor),
    SetOut,
    Meet(Visitor),
    Follow(Visitor),
    Fade,
}

impl Actor for Role {
    type Message = Message;

    fn handle(&mut self, message: Message, post: &impl Post<Message>) {
        match (self, message) {
            (Self::Mall(pairing), Message::Visit(visitor)) => match pairing.admit(visitor) {
                Admission::Wait => {}
                Admission::MeetWith(partner) => post.send(partner, Message::Meet(visitor)),
                Admission::Closed => post.send(visitor.place, Message::Fade),
            },
            (Self::Creature(life), Message::SetOut) => post.send(MALL, Message::Visit(life.me)),
            (Self::Creature(life), Message::Meet(other)) => {
                life.meet(other);
                post.send(other.place, Message::Follow(life.me));
                post.send(MALL, Message::Visit(life.me));
            }
            (Self::Creature(life), Message::Follow(other)) => {
                life.follow(other);
                post.send(MALL, Message::Visit(life.me));
            }
            (Self::Creature(life), Message::Fade) => post.report(life.meetings),
            _ => unreachable!("the message is for another role"),
        }
    }
}

pub fn script(meetings: u64) -> Script<Role> {
    let creatures = (0..CREATURES).map(|place| Role::Creature(Life::new(place)));
    Script {
        actors: creatures.chain([Role::Mall(Pairing::new(meetings))]).collect(),
        opening: (0..CREATURES).map(|place| (place, Message::SetOut)).collect(),
        expected: expected(meetings),
    }
}
