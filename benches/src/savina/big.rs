//! Every actor pings one at random, waits for its pong, and pings another. Meanwhile it answers the
//! pings that it gets.

use std::sync::Arc;

use ek_core::prelude::*;

use super::actor::{Actor, Post, Script};
use super::reports::{Expected, Reporter};
use crate::engines::{self, start_with_many};

const SIZE: usize = 120;

/// What an actor knows.
pub struct Pings {
    place: usize,
    wanted: u64,
    answered: u64,
    awaited: usize,
    random: fastrand::Rng,
}

impl Pings {
    fn new(place: usize, wanted: u64) -> Self {
        let random = fastrand::Rng::with_seed(place as u64);
        Self { place, wanted, answered: 0, awaited: place, random }
    }

    fn choose(&mut self) -> usize {
        self.awaited = self.random.usize(..SIZE);
        self.awaited
    }

    /// Counts a pong, and returns whom to ping next, if anyone.
    fn after_pong(&mut self, from: usize) -> Option<usize> {
        assert_eq!(from, self.awaited);
        self.answered += 1;
        (self.answered < self.wanted).then(|| self.choose())
    }
}

fn expected(each: u64) -> Expected {
    Expected { reports: SIZE, sum: SIZE as u64 * each }
}

#[plugin(manual)]
struct Member {
    pings: Pings,
    members: Arc<[MemberRef]>,
    reporter: Reporter,
}

#[handlers]
impl Member {
    #[on_req]
    fn link(&mut self, members: Arc<[MemberRef]>) {
        self.members = members;
    }

    #[on_notice]
    fn begin(&mut self) -> Result<(), SendError> {
        self.members[self.pings.choose()].ping(self.pings.place).send()
    }

    #[on_notice]
    fn ping(&mut self, from: usize) -> Result<(), SendError> {
        self.members[from].pong(self.pings.place).send()
    }

    #[on_notice]
    fn pong(&mut self, from: usize) -> Result<(), BoxError> {
        match self.pings.after_pong(from) {
            Some(next) => self.members[next].ping(self.pings.place).send()?,
            None => self.reporter.send(self.pings.answered)?,
        }
        Ok(())
    }
}

pub fn ours(each: u64) -> f64 {
    let (reporter, reports) = std::sync::mpsc::channel();
    let member = |place| Member {
        pings: Pings::new(place, each),
        members: Arc::default(),
        reporter: reporter.clone(),
    };
    let (engine, members) = start_with_many(engines::builder(), SIZE, member);
    let members: Arc<[_]> = members.into();
    for member in members.iter() {
        member.link(members.clone()).wait().unwrap();
    }
    expected(each).time(engine, reports, || {
        for member in members.iter() {
            member.begin().send().unwrap();
        }
    })
}

pub enum Message {
    Begin,
    Ping { from: usize },
    Pong { from: usize },
}

impl Actor for Pings {
    type Message = Message;

    fn handle(&mut self, message: Message, post: &impl Post<Message>) {
        match message {
            Message::Begin => post.send(self.choose(), Message::Ping { from: self.place }),
            Message::Ping { from } => post.send(from, Message::Pong { from: self.place }),
            Message::Pong { from } => match self.after_pong(from) {
                Some(next) => post.send(next, Message::Ping { from: self.place }),
                None => post.report(self.answered),
            },
        }
    }
}

pub fn script(each: u64) -> Script<Pings> {
    Script {
        actors: (0..SIZE).map(|place| Pings::new(place, each)).collect(),
        opening: (0..SIZE).map(|place| (place, Message::Begin)).collect(),
        expected: expected(each),
    }
}
