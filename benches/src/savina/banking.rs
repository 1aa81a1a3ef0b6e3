//! A teller orders transfers between accounts, all at once. The payer takes the amount off, has the
//! payee add it, and tells the teller once the payee has confirmed.
//!
//! A transfer is atomic: until the confirmation, the payer puts its other work aside. Money only
//! goes to a higher place, so no two accounts wait for each other.

use std::collections::VecDeque;
use std::sync::Arc;

use ek_core::prelude::*;

use super::actor::{Actor, Post, Script};
use super::reports::{Expected, Reporter, Tally};
use crate::engines::{self, start_with_many};

const ACCOUNTS: usize = 1_000;

#[derive(Clone, Copy)]
pub struct Transfer {
    payer: usize,
    payee: usize,
    amount: u32,
}

/// The same transfers in every run. As in Savina, payers are among the first four fifths.
fn transfers(count: u64) -> Vec<Transfer> {
    let mut random = fastrand::Rng::with_seed(1);
    let transfer = |_| {
        let payer = random.usize(..ACCOUNTS * 4 / 5);
        Transfer { payer, payee: random.usize(payer + 1..ACCOUNTS), amount: random.u32(1..1_000) }
    };
    (0..count).map(transfer).collect()
}

fn expected(transfers: &[Transfer]) -> Expected {
    Expected { reports: 1, sum: transfers.iter().map(|it| u64::from(it.amount)).sum() }
}

#[derive(Clone, Copy)]
pub enum Job {
    Pay(Transfer),
    Receive(Transfer),
}

/// What an account knows.
#[derive(Default)]
pub struct Ledger {
    balance: i64,
    awaiting_payee: bool,
    jobs: VecDeque<Job>,
}

impl Ledger {
    /// Books the next job, unless a payment is under way. The caller sends what follows from it.
    fn book_next(&mut self) -> Option<Job> {
        if self.awaiting_payee {
            return None;
        }
        let job = self.jobs.pop_front()?;
        match job {
            Job::Pay(transfer) => {
                self.balance -= i64::from(transfer.amount);
                self.awaiting_payee = true;
            }
            Job::Receive(transfer) => self.balance += i64::from(transfer.amount),
        }
        Some(job)
    }
}

#[plugin(manual)]
struct Teller {
    tally: Tally,
    reporter: Reporter,
}

#[handlers]
impl Teller {
    #[on_notice]
    fn order(
        &mut self,
        accounts: Arc<[AccountRef]>,
        transfers: Vec<Transfer>,
    ) -> Result<(), SendError> {
        for transfer in transfers {
            accounts[transfer.payer].take_on(Job::Pay(transfer)).send()?;
        }
        Ok(())
    }

    #[on_notice]
    fn completed(&mut self, amount: u32) -> Result<(), BoxError> {
        if let Some(sum) = self.tally.add(amount.into()) {
            self.reporter.send(sum)?;
        }
        Ok(())
    }
}

#[plugin(manual, deps = [Teller])]
#[derive(Default)]
struct Account {
    ledger: Ledger,
    accounts: Arc<[AccountRef]>,
}

#[handlers]
impl Account {
    #[on_req]
    fn link(&mut self, accounts: Arc<[AccountRef]>) {
        self.accounts = accounts;
    }

    #[on_notice]
    fn take_on(&mut self, job: Job) -> Result<(), SendError> {
        self.ledger.jobs.push_back(job);
        self.work()
    }

    #[on_notice]
    fn confirmed(&mut self, ctx: &Ctx<Self>, amount: u32) -> Result<(), SendError> {
        self.ledger.awaiting_payee = false;
        ctx.dep::<Teller>().completed(amount).send()?;
        self.work()
    }

    fn work(&mut self) -> Result<(), SendError> {
        while let Some(job) = self.ledger.book_next() {
            match job {
                Job::Pay(it) => self.accounts[it.payee].take_on(Job::Receive(it)).send()?,
                Job::Receive(it) => self.accounts[it.payer].confirmed(it.amount).send()?,
            }
        }
        Ok(())
    }
}

pub fn ours(count: u64) -> f64 {
    let (reporter, reports) = std::sync::mpsc::channel();
    let builder = engines::builder().plugin(Teller { tally: Tally::new(count), reporter });
    let (engine, accounts) = start_with_many(builder, ACCOUNTS, |_| Account::default());
    let accounts: Arc<[_]> = accounts.into();
    for account in accounts.iter() {
        account.link(accounts.clone()).wait().unwrap();
    }
    let teller = engine.get::<Teller>().unwrap();
    let transfers = transfers(count);
    expected(&transfers).time(engine, reports, || teller.order(accounts, transfers).send().unwrap())
}

const TELLER: usize = ACCOUNTS;

pub enum Role {
    Account(Ledger),
    Teller(Tally),
}

pub enum Message {
    Order(Vec<Transfer>),
    Completed { amount: u32 },
    TakeOn(Job),
    Confirmed { amount: u32 },
}

impl Actor for Role {
    type Message = Message;

    fn handle(&mut self, message: Message, post: &impl Post<Message>) {
        match (self, message) {
            (Self::Teller(_), Message::Order(transfers)) => {
                for transfer in transfers {
                    post.send(transfer.payer, Message::TakeOn(Job::Pay(transfer)));
                }
            }
            (Self::Teller(tally), Message::Completed { amount }) => {
                if let Some(sum) = tally.add(amount.into()) {
                    post.report(sum);
                }
            }
            (Self::Account(ledger), Message::TakeOn(job)) => {
                ledger.jobs.push_back(job);
                work(ledger, post);
            }
            (Self::Account(ledger), Message::Confirmed { amount }) => {
                ledger.awaiting_payee = false;
                post.send(TELLER, Message::Completed { amount });
                work(ledger, post);
            }
            _ => unreachable!("the message is for another role"),
        }
    }
}

fn work(ledger: &mut Ledger, post: &impl Post<Message>) {
    while let Some(job) = ledger.book_next() {
        match job {
            Job::Pay(it) => post.send(it.payee, Message::TakeOn(Job::Receive(it))),
            Job::Receive(it) => post.send(it.payer, Message::Confirmed { amount: it.amount }),
        }
    }
}

pub fn script(count: u64) -> Script<Role> {
    let accounts = (0..ACCOUNTS).map(|_| Role::Account(Ledger::default()));
    let transfers = transfers(count);
    let expected = expected(&transfers);
    Script {
        actors: accounts.chain([Role::Teller(Tally::new(count))]).collect(),
        opening: vec![(TELLER, Message::Order(transfers))],
        expected,
    }
}
