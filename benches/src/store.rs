//! Persistent plugins, beside redb used by hand. The files are in the build directory, so that they are on a disk.

use std::sync::mpsc::{Sender, channel};
use std::time::Instant;

use ek_core::EngineBuilder;
use ek_core::prelude::*;
use ek_core::storage::{Store, Write};
use ek_store::{FileStore, WithStore};
use futures::{StreamExt, stream};
use redb::{Database, ReadableTable, TableDefinition};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::engines;
use crate::row::{Form, Group, Row};
use crate::work::each;

const ACCOUNTS: u64 = 10_000;
const IN_FLIGHT: usize = 1_000;

pub fn group() -> Group {
    let busy = |name| Row::new(name, 200_000, |count| deposits(IN_FLIGHT, count));
    let rows = [
        busy("1,000 in flight")
            .beside("redb, a commit each", |count| by_hand(1, count.div_ceil(200)))
            .times_as_fast(20.0),
        busy("1,000 in flight, beside the same groups")
            .beside("redb", same_groups)
            .times_as_fast(1.0 / 1.5),
        busy("1,000 in flight, beside full groups")
            .beside("redb, 1,000 to a commit", |count| by_hand(IN_FLIGHT, count)),
        Row::new("A lone request", 1_000, |count| deposits(1, count))
            .beside("redb, a commit each", |count| by_hand(1, count)),
        Row::new("Ten million keys", 10_000_000, many_keys).always_slow().rounds(1),
    ];
    Group {
        name: "Store",
        caption: "A time is for one deposit that is on disk.",
        form: Form::List,
        charted: false,
        rows: rows.into(),
    }
}

#[plugin(manual, keyed = u64, persist)]
#[derive(Default, Serialize, Deserialize)]
struct Account {
    balance: u64,
}

#[handlers]
impl Account {
    #[on_req]
    fn deposit(&mut self) -> u64 {
        self.balance += 1;
        self.balance
    }
}

fn directory() -> TempDir {
    tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap()
}

/// The account of each deposit.
fn accounts(count: u64) -> impl Iterator<Item = u64> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..count).map(move |_| random.u64(..ACCOUNTS))
}

/// The sum of the balances that the deposits return.
fn expected(count: u64) -> u64 {
    let mut balances = vec![0; ACCOUNTS as usize];
    accounts(count).for_each(|account| balances[account as usize] += 1);
    balances.into_iter().map(|balance| balance * (balance + 1) / 2).sum()
}

fn deposits(in_flight: usize, count: u64) -> f64 {
    let directory = directory();
    deposits_in(engines::builder().store(directory.path().join("ours.db")), in_flight, count)
}

fn deposits_in(builder: EngineBuilder, in_flight: usize, count: u64) -> f64 {
    let engine = builder.with::<Account>().start().unwrap();
    let stub = engine.get::<Account>().unwrap();
    let asks =
        stream::iter(accounts(count)).map(|account| stub.at(account).deposit().into_future());
    let begun = Instant::now();
    let sum = futures::executor::block_on(
        asks.buffer_unordered(in_flight).fold(0, async |sum, balance| sum + balance.unwrap()),
    );
    let time = each(begun, count);
    assert_eq!(sum, expected(count));
    time
}

fn by_hand(group: usize, count: u64) -> f64 {
    let directory = directory();
    let database = Database::create(directory.path().join("bare.db")).unwrap();
    let (all, mut sum): (Vec<_>, _) = (accounts(count).collect(), 0);
    let begun = Instant::now();
    for accounts in all.chunks(group) {
        let write = database.begin_write().unwrap();
        let mut table = write.open_table(TableDefinition::<u64, u64>::new("accounts")).unwrap();
        for account in accounts {
            let balance = 1 + table.get(account).unwrap().map_or(0, |balance| balance.value());
            table.insert(account, balance).unwrap();
            sum += balance;
        }
        drop(table);
        write.commit().unwrap();
    }
    let time = each(begun, count);
    assert_eq!(sum, expected(count));
    time
}

/// The keys and records of one commit.
type Records = Vec<(Vec<u8>, Vec<u8>)>;

/// ek-store, with a copy kept of each group.
struct Copying(FileStore, Sender<Records>);

impl Store for Copying {
    fn load(&self, plugin: &str, key: &[u8]) -> Result<Option<Vec<u8>>, BoxError> {
        self.0.load(plugin, key)
    }

    fn commit(&self, writes: &[Write<'_>]) -> Result<(), BoxError> {
        self.1
            .send(writes.iter().map(|it| (it.key.into(), it.record.unwrap().into())).collect())?;
        self.0.commit(writes)
    }
}

/// Has an engine make the deposits, and then times redb as it writes the groups that the engine did.
fn same_groups(count: u64) -> f64 {
    let (directory, (copies, groups)) = (directory(), channel());
    let store = Copying(FileStore::open(directory.path().join("ours.db")).unwrap(), copies);
    deposits_in(engines::builder().open_store(|| Ok(store)), IN_FLIGHT, count);
    let groups: Vec<_> = groups.try_iter().collect();
    let database = Database::create(directory.path().join("bare.db")).unwrap();
    let begun = Instant::now();
    for group in &groups {
        let write = database.begin_write().unwrap();
        let mut table = write.open_table(TableDefinition::<&[u8], &[u8]>::new("accounts")).unwrap();
        for (key, record) in group {
            table.insert(&**key, &**record).unwrap();
        }
        drop(table);
        write.commit().unwrap();
    }
    each(begun, count)
}

/// Stores this many keys, and prints the resident memory after each fifth of them.
fn many_keys(count: u64) -> f64 {
    let directory = directory();
    let engine = engines::builder()
        .with::<Account>()
        .store(directory.path().join("many.db"))
        .start()
        .unwrap();
    let (stub, begun) = (engine.get::<Account>().unwrap(), Instant::now());
    for fifth in 0..5 {
        let keys = fifth * count / 5..(fifth + 1) * count / 5;
        let asks =
            stream::iter(keys.clone()).map(|account| stub.at(account).deposit().into_future());
        futures::executor::block_on(
            asks.buffer_unordered(IN_FLIGHT).for_each(async |balance| assert_eq!(balance, Ok(1))),
        );
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        eprintln!(
            "{} keys, {}",
            keys.end,
            status.lines().find(|line| line.starts_with("VmRSS")).unwrap()
        );
    }
    each(begun, count)
}
