//! What is saved, and when.

use super::*;

#[test]
fn state_survives_a_restart_and_reading_stores_nothing() {
    let (_directory, path) = new_path();
    for round in 1..=2 {
        let (engine, accounts) = bank(quiet().store(&path));
        (0..300).for_each(|key| accounts.at(key).credit(key).send().unwrap());
        assert_eq!(
            (accounts.at(7).balance().wait(), accounts.at(999).balance().wait()),
            (Ok(7 * round), Ok(0))
        );
        engine.close().unwrap();
    }
    let contents = Contents::open(&path).unwrap();
    assert_eq!(contents.plugins().unwrap(), ["account"]);
    let records = contents.records("account").unwrap().map(Result::unwrap);
    let found = records
        .map(|it| (it.key::<u64>().unwrap().unwrap(), it.state::<Account>().unwrap().balance));
    assert!(found.eq((0..300).map(|key| (key, 2 * key))));
}

#[test]
fn a_panic_goes_back_to_the_state_before_its_handler() {
    let (_directory, path) = new_path();
    let (engine, accounts) = bank(quiet().store(&path));
    for round in 1..=3 {
        accounts.at(1).credit(5).send().unwrap();
        assert!(accounts.at(1).fail_halfway().wait().is_err());
        assert_eq!(accounts.at(1).balance().wait(), Ok(5 * round));
    }
    assert!(accounts.at(1).close_halfway().wait().is_err());
    engine.close().unwrap();
    assert_eq!(
        export(&path),
        "{\"plugin\":\"account\",\"key\":1,\"version\":1,\"state\":{\"balance\":15,\"memo\":\"\"}}\n"
    );
}

#[test]
fn past_the_limit_the_least_recently_used_is_evicted_and_loses_nothing() {
    let (_directory, path) = new_path();
    let (engine, accounts) = bank(quiet().store(&path).live("account", 3));
    let created_by = |key| {
        accounts.at(key).deposit(1).wait().unwrap();
        engine.settle().unwrap();
        engine.stats()["account"].keys.unwrap().created
    };
    assert_eq!([1, 2, 3, 1, 4, 1, 3, 2].map(created_by), [1, 2, 3, 3, 4, 4, 4, 5]);
    (0..2000).for_each(|number| accounts.at(100 + number % 20).credit(1).send().unwrap());
    (100..120).for_each(|key| assert_eq!(accounts.at(key).balance().wait(), Ok(100)));
    eventually(|| {
        accounts.at(1).balance().wait().is_ok() && engine.stats()["account"].keys.unwrap().live <= 3
    });
    engine.close().unwrap();
}

#[test]
fn erasing_deletes_the_record() {
    let (_directory, path) = new_path();
    let (engine, accounts) = bank(quiet().store(&path));
    accounts.at(1).deposit(5).wait().unwrap();
    accounts.at(1).close().wait().unwrap();
    assert_eq!(accounts.at(1).balance().wait(), Ok(0));
    engine.close().unwrap();
    assert_eq!(export(&path), "");
}

#[plugin(persist)]
#[derive(Default, Serialize, Deserialize)]
struct Log(String);

#[handlers]
impl Log {
    #[on_start]
    fn start(&mut self) {
        self.0.push('<');
    }

    #[on_req]
    fn add(&mut self, letter: char) {
        self.0.push(letter);
        assert!(letter != '!');
    }

    #[on_stop]
    fn stop(&mut self) {
        self.0.push('>');
    }
}

#[test]
fn a_plugin_with_no_key_persists_with_what_its_hooks_change() {
    let (_directory, path) = new_path();
    for letters in ["a!b", "c"] {
        let engine = quiet().with::<Log>().store(&path).start().unwrap();
        letters.chars().for_each(|it| {
            assert_eq!(engine.get::<Log>().unwrap().add(it).wait().is_ok(), it != '!')
        });
        engine.close().unwrap();
    }
    assert_eq!(
        export(&path),
        "{\"plugin\":\"log\",\"key\":null,\"version\":1,\"state\":\"<a<b><c>\"}\n"
    );
}

#[test]
fn a_replacement_is_saved_and_one_that_fails_changes_nothing() {
    let (_directory, path) = new_path();
    let (engine, accounts) = bank(quiet().store(&path));
    accounts.at(1).deposit(5).wait().unwrap();
    let double = |old: &mut Account| Ok(Account { balance: 2 * old.balance, ..Account::default() });
    let botch =
        |old: &mut Account| Err::<Account, _>(std::mem::take(&mut old.balance).to_string().into());
    engine.replace_with("account", botch).unwrap_err();
    engine.replace_with("account", double).unwrap();
    engine.close().unwrap();
    assert!(export(&path).contains(r#""balance":10,"#));
}

#[test]
fn persist_needs_a_store() {
    let error = quiet().with::<Account>().start().unwrap_err().to_string();
    assert!(error.contains("`account`") && error.contains("no store"), "{error}");
}

#[cfg(feature = "testing")]
#[test]
fn the_test_kit_has_a_store_of_its_own() {
    let test = quiet().test::<Account>();
    assert_eq!(test.wait(test.stub().at(1).deposit(5)), Ok(5));
}

#[test]
fn eviction_passes_over_an_instance_with_a_timer_or_a_reply() {
    let (_directory, path) = new_path();
    let (engine, accounts) = bank(quiet().store(&path).live("account", 1));
    accounts.at(1).credit_later(5).wait().unwrap();
    let mut kept = begun(accounts.at(2).deposit_at_stop(false).timeout(PATIENCE).into_future());
    (3..9).for_each(|key| assert_eq!(accounts.at(key).balance().wait(), Ok(0)));
    eventually(|| accounts.at(1).balance().wait() == Ok(5));
    assert!(futures::FutureExt::now_or_never(&mut kept).is_none());
    drop(kept);
    engine.close().unwrap();
}

#[test]
fn a_ctx_that_outlives_its_instance_does_not_fail_the_close() {
    let (_directory, path) = new_path();
    let (engine, accounts) = bank(quiet().store(&path));
    let _kept = accounts.at(1).leave().wait().unwrap();
    assert_eq!(engine.close(), Ok(()));
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Reading {
    Large { value: u128 },
}

#[plugin(manual, persist)]
#[derive(Default, Serialize, Deserialize)]
struct Meter(Vec<Reading>);

#[handlers]
impl Meter {
    #[on_req]
    fn add(&mut self, reading: Option<Reading>) -> usize {
        self.0.extend(reading);
        self.0.len()
    }
}

#[test]
fn a_state_that_could_not_be_read_back_is_not_acknowledged() {
    let (_directory, path) = new_path();
    let engine = quiet().with::<Meter>().store(&path).start().unwrap();
    let meter = engine.get::<Meter>().unwrap();
    let error = meter.add(Some(Reading::Large { value: 1 })).wait().unwrap_err().to_string();
    assert!(error.contains("could not be read back"), "{error}");
    assert_eq!(meter.add(None).wait(), Ok(0));
}
