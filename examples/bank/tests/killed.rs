//! Kills the bank again and again, while clients retry their transfers.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use ureq::Error::StatusCode;

const CLIENTS: u64 = 4;
const ACCOUNTS: u64 = 3;
const FUNDS: i64 = 1_000_000;

struct Bank {
    process: Child,
    url: String,
    client: ureq::Agent,
}

impl Bank {
    fn start(file: &Path) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_bank"));
        let mut process = command
            .arg("serve")
            .arg(file)
            .arg("127.0.0.1:0")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let greeting =
            BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let config =
            ureq::Agent::config_builder().proxy(None).timeout_global(Some(Duration::from_secs(60)));
        Self {
            process,
            url: greeting.replace("listening on ", "http://"),
            client: config.build().into(),
        }
    }

    fn balance(&self, account: u64) -> i64 {
        let mut response =
            self.client.get(format!("{}/accounts/{account}", self.url)).call().unwrap();
        response.body_mut().read_to_string().unwrap().parse().unwrap()
    }
}

impl Drop for Bank {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// From, to, and how much.
type Terms = (u64, u64, i64);

fn transfer(
    client: &ureq::Agent,
    url: &str,
    id: &str,
    (from, to, amount): Terms,
) -> Result<(), ureq::Error> {
    client
        .put(format!("{url}/transfers/{id}?from={from}&to={to}&amount={amount}"))
        .send_empty()
        .map(drop)
}

fn terms(number: u64) -> Terms {
    (1 + number % ACCOUNTS, 1 + (number + 1) % ACCOUNTS, 1 + (number * number % 97) as i64)
}

#[test]
fn every_transfer_is_made_once_however_often_the_bank_is_killed() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("bank.db");
    let mut bank = Bank::start(&file);
    for account in 1..=ACCOUNTS {
        transfer(&bank.client, &bank.url, &format!("funds{account}"), (0, account, FUNDS)).unwrap();
    }
    // Each client's next transfer, which it repeats until it has an answer.
    let mut next: Vec<u64> = (0..CLIENTS).collect();
    for round in 0..12 {
        let (client, url, answered) = (bank.client.clone(), bank.url.clone(), AtomicU64::new(0));
        std::thread::scope(|scope| {
            let clients = next.iter_mut().map(|next| {
                let (client, url, answered) = (&client, &url, &answered);
                scope.spawn(move || {
                    while transfer(client, url, &next.to_string(), terms(*next)).is_ok() {
                        *next += CLIENTS;
                        answered.fetch_add(1, Relaxed);
                    }
                })
            });
            let clients: Vec<_> = clients.collect();
            while answered.load(Relaxed) < 5 + round {
                assert!(
                    !clients.iter().all(|client| client.is_finished()),
                    "the bank does not answer"
                );
                std::thread::sleep(Duration::from_millis(1));
            }
            drop(bank);
        });
        bank = Bank::start(&file);
    }

    let mut balances = [-3 * FUNDS, FUNDS, FUNDS, FUNDS];
    for number in (0..).zip(next).flat_map(|(first, last)| (first..=last).step_by(CLIENTS as usize))
    {
        let (from, to, amount) = terms(number);
        transfer(&bank.client, &bank.url, &number.to_string(), terms(number)).unwrap();
        balances[from as usize] -= amount;
        balances[to as usize] += amount;
    }
    assert!(matches!(transfer(&bank.client, &bank.url, "0", terms(1)), Err(StatusCode(409))));
    assert!(matches!(
        transfer(&bank.client, &bank.url, "much", (1, 2, 9 * FUNDS)),
        Err(StatusCode(402))
    ));
    assert_eq!([0, 1, 2, 3].map(|account| bank.balance(account)), balances);

    drop(bank);
    let export = Command::new(env!("CARGO_BIN_EXE_bank")).arg("export").arg(file).output().unwrap();
    let line =
        format!(r#"{{"plugin":"account","key":1,"version":1,"state":{{"balance":{},"#, balances[1]);
    assert!(String::from_utf8(export.stdout).unwrap().contains(&line));
}
