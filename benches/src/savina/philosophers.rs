//! Philosophers ask an arbitrator for their two forks. One that is denied asks again at once, so the
//! number of messages depends on the scheduler. One that has eaten tells itself to start again.

use ek_core::prelude::*;

use super::actor::{Actor, Post, Script};
use super::reports::{Expected, Reporter};
use crate::engines::{self, start_with_many};

const SEATS: usize = 20;

/// What the arbitrator knows.
#[derive(Default)]
pub struct Forks {
    in_use: [bool; SEATS],
    meals_served: u64,
    departed: usize,
}

impl Forks {
    fn take(&mut self, seat: usize) -> bool {
        let right = (seat + 1) % SEATS;
        let free = !self.in_use[seat] && !self.in_use[right];
        if free {
            self.in_use[seat] = true;
            self.in_use[right] = true;
            self.meals_served += 1;
        }
        free
    }

    fn put_down(&mut self, seat: usize) {
        self.in_use[seat] = false;
        self.in_use[(seat + 1) % SEATS] = false;
    }

    /// Returns the meals served if this philosopher is the last to leave.
    fn leave(&mut self) -> Option<u64> {
        self.departed += 1;
        (self.departed == SEATS).then_some(self.meals_served)
    }
}

fn expected(meals: u64) -> Expected {
    Expected { reports: 1, sum: SEATS as u64 * meals }
}

#[plugin(manual)]
struct Arbitrator {
    forks: Forks,
    philosophers: Vec<PhilosopherRef>,
    reporter: Reporter,
}

#[handlers]
impl Arbitrator {
    #[on_req]
    fn link(&mut self, philosophers: Vec<PhilosopherRef>) {
        self.philosophers = philosophers;
    }

    #[on_notice]
    fn hungry(&mut self, seat: usize) -> Result<(), SendError> {
        let philosopher = &self.philosophers[seat];
        if self.forks.take(seat) { philosopher.eat().send() } else { philosopher.denied().send() }
    }

    #[on_notice]
    fn done(&mut self, seat: usize) {
        self.forks.put_down(seat);
    }

    #[on_notice]
    fn leave(&mut self) -> Result<(), BoxError> {
        if let Some(meals) = self.forks.leave() {
            self.reporter.send(meals)?;
        }
        Ok(())
    }
}

#[plugin(manual, deps = [Arbitrator])]
struct Philosopher {
    seat: usize,
    meals_left: u64,
}

#[handlers]
impl Philosopher {
    #[on_notice]
    fn begin(&mut self, ctx: &Ctx<Self>) -> Result<(), SendError> {
        ctx.dep::<Arbitrator>().hungry(self.seat).send()
    }

    #[on_notice]
    fn denied(&mut self, ctx: &Ctx<Self>) -> Result<(), SendError> {
        self.begin(ctx)
    }

    #[on_notice]
    fn eat(&mut self, ctx: &Ctx<Self>) -> Result<(), SendError> {
        self.meals_left -= 1;
        ctx.dep::<Arbitrator>().done(self.seat).send()?;
        match self.meals_left {
            0 => ctx.dep::<Arbitrator>().leave().send(),
            _ => ctx.me().begin().send(),
        }
    }
}

pub fn ours(meals: u64) -> f64 {
    let (reporter, reports) = std::sync::mpsc::channel();
    let arbitrator = Arbitrator { forks: Forks::default(), philosophers: Vec::new(), reporter };
    let builder = engines::builder().plugin(arbitrator);
    let (engine, philosophers) =
        start_with_many(builder, SEATS, |seat| Philosopher { seat, meals_left: meals });
    engine.get::<Arbitrator>().unwrap().link(philosophers.clone()).wait().unwrap();
    expected(meals).time(engine, reports, || {
        for philosopher in &philosophers {
            philosopher.begin().send().unwrap();
        }
    })
}

const ARBITRATOR: usize = SEATS;

pub enum Role {
    Philosopher { seat: usize, meals_left: u64 },
    Arbitrator(Forks),
}

pub enum Message {
    Hungry { seat: usize },
    Done { seat: usize },
    Leave,
    Begin,
    Denied,
    Eat,
}

impl Actor for Role {
    type Message = Message;

    fn handle(&mut self, message: Message, post: &impl Post<Message>) {
        match (self, message) {
            (Self::Arbitrator(forks), Message::Hungry { seat }) => {
                post.send(seat, if forks.take(seat) { Message::Eat } else { Message::Denied });
            }
            (Self::Arbitrator(forks), Message::Done { seat }) => forks.put_down(seat),
            (Self::Arbitrator(forks), Message::Leave) => {
                if let Some(meals) = forks.leave() {
                    post.report(meals);
                }
            }
            (Self::Philosopher { seat, .. }, Message::Begin | Message::Denied) => {
                post.send(ARBITRATOR, Message::Hungry { seat: *seat });
            }
            (Self::Philosopher { seat, meals_left }, Message::Eat) => {
                *meals_left -= 1;
                post.send(ARBITRATOR, Message::Done { seat: *seat });
                match meals_left {
                    0 => post.send(ARBITRATOR, Message::Leave),
                    _ => post.send(*seat, Message::Begin),
                }
            }
            _ => unreachable!("the message is for another role"),
        }
    }
}

pub fn script(meals: u64) -> Script<Role> {
    let philosophers = (0..SEATS).map(|seat| Role::Philosopher { seat, meals_left: meals });
    Script {
        actors: philosophers.chain([Role::Arbitrator(Forks::default())]).collect(),
        opening: (0..SEATS).map(|seat| (seat, Message::Begin)).collect(),
        expected: expected(meals),
    }
}
