//! Stores that are slow, or fail.

use std::sync::{Arc, Mutex};

use ek_core::Cause;
use ek_core::storage::{Store, Write};
use futures::FutureExt;
use futures::executor::block_on;

use super::*;

/// It holds nothing. A commit waits at the gate, and fails while there is a `fault`.
#[derive(Clone, Default)]
struct Disk {
    gate: Gate,
    fault: Arc<Mutex<Option<&'static str>>>,
    /// The size of each commit that has succeeded.
    commits: Trace<usize>,
}

impl Store for Disk {
    fn load(&self, _: &str, _: &[u8]) -> Result<Option<Vec<u8>>, BoxError> {
        Ok(None)
    }

    fn commit(&self, writes: &[Write<'_>]) -> Result<(), BoxError> {
        self.gate.pass();
        self.fault.lock().unwrap().map_or(Ok(()), Err)?;
        self.commits.push(writes.len());
        Ok(())
    }
}

fn on_disk() -> (MainEngine, Accounts, Disk) {
    let disk = Disk::default();
    let theirs = disk.clone();
    let (engine, accounts) = bank(quiet().open_store(|| Ok(theirs)));
    (engine, accounts, disk)
}

#[test]
fn answers_wait_for_the_disk_and_what_comes_meanwhile_is_one_commit() {
    let (engine, accounts, disk) = on_disk();
    let first = accounts.at(0).deposit(1);
    let mut asks = vec![begun(first.into_future())];
    disk.gate.await_arrivals(1);
    let others = [
        accounts.at(0).balance(),
        accounts.at(0).balance_by_reply(),
        accounts.at(100).deposit_at_stop(true),
        accounts.at(1).deposit_by_reply(1),
        accounts.at(2).deposit_by_task(1),
    ];
    let others = others.into_iter().chain((3..100).map(|key| accounts.at(key).deposit(1)));
    asks.extend(others.map(|ask| begun(ask.into_future())));
    eventually(|| {
        engine.stats()["account"].handled == 104
            && engine.stats()["account"].keys.unwrap().retired == 1
    });
    assert!(asks.iter_mut().all(|ask| ask.now_or_never().is_none()));
    disk.gate.open();
    assert!(asks.into_iter().all(|ask| block_on(ask) == Ok(1)));
    accounts.at(0).deposit(1).wait().unwrap();
    assert_eq!((engine.close(), disk.commits.all()), (Ok(()), vec![1, 100, 1]));
}

#[test]
fn a_failed_commit_fails_its_requests_and_is_tried_again() {
    let (engine, accounts, disk) = on_disk();
    disk.gate.open();
    *disk.fault.lock().unwrap() = Some("the disk is full");
    for ask in [accounts.at(1).deposit(5), accounts.at(1).balance()] {
        let Err(AskError::TargetGone { cause, delivered, .. }) = ask.wait() else {
            panic!("it was answered")
        };
        assert_eq!((cause, delivered), (Cause::NotSaved("the disk is full".into()), true));
    }
    assert_eq!(accounts.at(2).balance().wait(), Ok(0));
    *disk.fault.lock().unwrap() = None;
    eventually(|| accounts.at(1).balance().wait() == Ok(5));
    assert_eq!((engine.close(), disk.commits.all()), (Ok(()), vec![1]));
}

#[test]
fn a_close_says_what_is_not_on_disk() {
    let (engine, accounts, disk) = on_disk();
    disk.gate.open();
    *disk.fault.lock().unwrap() = Some("the disk is full");
    (0..3).for_each(|key| accounts.at(key).credit(1).send().unwrap());
    assert_eq!(undone(engine.close()), ["3 states could not be saved: the disk is full"]);
}
