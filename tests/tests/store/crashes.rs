//! Tests whose engine is in another process. That runs this program again, with one test and a store's path.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use futures::StreamExt;
use futures::executor::block_on;

use super::*;

const STORE: &str = "EK_TEST_STORE";
const KEYS: u64 = 160;

fn in_child(test: &str, path: &Path) -> Child {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", &format!("crashes::{test}")]);
    command.env(STORE, path).stdout(Stdio::piped()).spawn().unwrap()
}

/// Deposits until it is killed, and prints each answer.
fn deposit_without_end(path: &Path) {
    let (_engine, accounts) = bank(quiet().store(path).live("account", KEYS as usize / 2));
    let deposits = futures::stream::iter((0..KEYS).cycle())
        .map(async |key| (key, accounts.at(key).deposit(1).await));
    block_on(
        deposits
            .buffer_unordered(48)
            .for_each(async |(key, balance)| println!("\n={key} {}.", balance.unwrap())),
    );
}

#[test]
fn every_acknowledged_change_survives_200_kills() {
    if let Some(path) = std::env::var_os(STORE) {
        return deposit_without_end(path.as_ref());
    }
    let (_directory, path) = new_path();
    let mut acknowledged = [0; KEYS as usize];
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..200 {
        let mut child = in_child("every_acknowledged_change_survives_200_kills", &path);
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let answers = lines.filter_map(|line| {
            let (key, balance) = line.strip_prefix('=')?.strip_suffix('.')?.split_once(' ')?;
            Some((key.parse::<usize>().unwrap(), balance.parse::<u64>().unwrap()))
        });
        let (last, before) = (random.usize(..200), acknowledged);
        for (count, (key, balance)) in answers.enumerate() {
            assert!(balance > before[key], "round {round} began with less than was acknowledged");
            acknowledged[key] = balance.max(acknowledged[key]);
            if count == last {
                if round == 0 {
                    let error = quiet().with::<Account>().store(&path).start().unwrap_err();
                    assert!(
                        error.to_string().contains("in use by another engine or process"),
                        "{error}"
                    );
                }
                child.kill().unwrap();
            }
        }
        assert!(!child.wait().unwrap().success() && acknowledged != before);
    }
    let (_engine, accounts) = bank(quiet().store(&path));
    (0..KEYS).for_each(|key| {
        assert!(accounts.at(key).balance().wait().unwrap() >= acknowledged[key as usize])
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_that_cannot_grow_fails_requests_until_it_can() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let Some(path) = std::env::var_os(STORE) else {
        let (_directory, path) = new_path();
        assert!(
            in_child("a_file_that_cannot_grow_fails_requests_until_it_can", &path)
                .wait_with_output()
                .unwrap()
                .status
                .success()
        );
        return assert_eq!(export(&path).lines().count(), 2);
    };
    #[expect(unsafe_code, reason = "only libc can ignore a signal")]
    // SAFETY: ignoring a signal runs no code.
    let _ = unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    let (engine, accounts) = bank(quiet().store(&path));
    accounts.at(1).deposit(5).wait().unwrap();
    let unlimited = getrlimit(Resource::Fsize);
    let size = std::fs::metadata(&path).unwrap().len();
    setrlimit(Resource::Fsize, Rlimit { current: Some(size), ..unlimited }).unwrap();
    let error = accounts.at(2).remember("x".repeat(size as usize)).wait().unwrap_err().to_string();
    assert!(error.contains("could not be saved") && error.contains("File too large"), "{error}");
    setrlimit(Resource::Fsize, unlimited).unwrap();
    eventually(|| accounts.at(2).balance().wait().is_ok());
    assert_eq!((accounts.at(1).deposit(1).wait(), engine.close()), (Ok(6), Ok(())));
}
