//! What is in the file, and how it is read by later programs.

use std::collections::BTreeMap;

use ek_core::Stored;
use redb::TableDefinition;

use super::*;

/// Account 7 with a balance of 1,000 and the memo "hi", in format 1.
const SAMPLE: (&[u8], &[u8]) = (b"\x07", b"\x01\x01\0\0\0\xa2gbalance\x19\x03\xe8dmemobhi");
const FACTS: TableDefinition<&str, u64> = TableDefinition::new("ek-store");
const ACCOUNTS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("plugin/account");

fn file_with(format: u64, records: &[(&[u8], &[u8])]) -> (tempfile::TempDir, PathBuf) {
    let (directory, path) = new_path();
    let database = redb::Database::create(&path).unwrap();
    let write = database.begin_write().unwrap();
    write.open_table(FACTS).unwrap().insert("format", format).unwrap();
    for (key, record) in records {
        write.open_table(ACCOUNTS).unwrap().insert(key, record).unwrap();
    }
    write.commit().unwrap();
    (directory, path)
}

#[test]
fn format_1_is_read_and_written() {
    let (_directory, path) = file_with(1, &[SAMPLE]);
    let (engine, accounts) = bank(quiet().store(&path));
    assert_eq!(accounts.at(7).deposit(0).wait(), Ok(1000));
    engine.close().unwrap();
    let database = redb::Database::open(&path).unwrap();
    let table =
        redb::ReadableDatabase::begin_read(&database).unwrap().open_table(ACCOUNTS).unwrap();
    assert_eq!(table.get_owned(SAMPLE.0).unwrap().unwrap().value(), SAMPLE.1);
}

macro_rules! later_account {
    ($name:ident { $($fields:tt)* }, $($key:tt)*) => {
        #[plugin(name = "account", manual, keyed = u64, $($key)*)]
        #[derive(Debug, Default, Serialize, Deserialize)]
        struct $name { $($fields)* }

        #[handlers]
        impl $name {
            #[on_req]
            fn show(&self) -> String {
                format!("{self:?}")
            }
        }

        impl $name {
            fn read(path: &Path) -> Result<String, String> {
                let engine = quiet().with::<Self>().store(path).start().unwrap();
                let shown = engine.get::<Self>().unwrap().at(7).show().wait();
                let _ = engine.close();
                shown.map_err(|error| error.to_string())
            }
        }
    };
}

later_account!(
    Wider {
        balance: u64,
        memo: String,
        #[serde(default)]
        limit: u64
    },
    persist
);
later_account!(
    Renamed {
        #[serde(default)]
        money: u64,
        memo: String
    },
    persist
);
later_account!(Unmigrated { cents: u64 }, persist = 2);
later_account!(Migrated { cents: u64 }, persist = 2, migrate = from_version_1);

fn from_version_1(stored: Stored<'_>) -> Result<Migrated, BoxError> {
    Ok(Migrated { cents: 100 * stored.read::<Account>()?.balance })
}

#[test]
fn a_new_field_with_a_default_just_works_and_anything_else_needs_a_migration() {
    let (_directory, path) = file_with(1, &[SAMPLE]);
    assert_eq!(Wider::read(&path).unwrap(), r#"Wider { balance: 1000, memo: "hi", limit: 0 }"#);
    assert!(Renamed::read(&path).unwrap_err().contains("a field `balance` that the type lacks"));
    assert!(Unmigrated::read(&path).unwrap_err().contains("no `migrate`"));
    assert_eq!(Migrated::read(&path).unwrap(), "Migrated { cents: 100000 }");
    assert_eq!(Unmigrated::read(&path).unwrap(), "Unmigrated { cents: 100000 }");
    assert!(Wider::read(&path).unwrap_err().contains("version 2, which is later"));
}

#[test]
fn state_that_cannot_be_read_is_named_and_kept() {
    let (_directory, path) =
        file_with(1, &[(b"\x05", &SAMPLE.1[..12]), (b"\x06", b"\x09later"), SAMPLE]);
    let (engine, accounts) = bank(quiet().store(&path));
    for (key, why) in [(5, "not valid CBOR"), (6, "format 9"), (5, "not valid CBOR")] {
        let error = accounts.at(key).deposit(1).wait().unwrap_err().to_string();
        assert!(error.contains(&format!("`account[{key}]`")) && error.contains(why), "{error}");
    }
    assert_eq!(accounts.at(7).balance().wait(), Ok(1000));
    let _ = engine.close();
    let mut lines = Vec::new();
    let error = Contents::open(&path).unwrap().export(&mut lines).unwrap_err();
    assert_eq!(
        error.to_string(),
        "the record of `account` for key 5 cannot be read: it is not valid CBOR"
    );
    assert!(String::from_utf8(lines).unwrap().contains(r#""key":7"#));
}

#[test]
fn a_file_that_is_not_ours_stops_the_start_and_is_left_alone() {
    let error =
        |path: &Path| quiet().with::<Account>().store(path).start().unwrap_err().to_string();
    let (directory, path) = file_with(2, &[]);
    assert!(error(&path).contains("it has format 2"));
    std::fs::write(&path, "some notes").unwrap();
    assert!(error(&path).contains("test.db"));
    assert_eq!(std::fs::read(&path).unwrap(), b"some notes");
    assert!(error(&directory.path().join("missing/other.db")).contains("other.db"));
}

#[plugin(manual, keyed = (u8, String), persist)]
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Odd(BTreeMap<(u8, u8), f64>, u128, i128);

#[handlers]
impl Odd {
    /// Returns whether it was full already.
    #[on_req]
    fn fill(&mut self) -> bool {
        let full = Self([((1, 2), f64::INFINITY)].into(), u128::MAX, i128::MIN);
        std::mem::replace(self, full) == *self
    }
}

#[test]
fn what_json_has_no_form_for_is_loaded_and_exported() {
    let (_directory, path) = new_path();
    let engine = quiet().with::<Odd>().store(&path).start().unwrap();
    engine.get::<Odd>().unwrap().at((1, "a\n".into())).fill().wait().unwrap();
    engine.close().unwrap();
    let engine = quiet().with::<Odd>().store(&path).start().unwrap();
    assert_eq!(engine.get::<Odd>().unwrap().at((1, "a\n".into())).fill().wait(), Ok(true));
    engine.close().unwrap();
    let state = format!(r#"[[[[1,2],"inf"]],{},{}]"#, u128::MAX, i128::MIN);
    assert_eq!(
        export(&path).trim(),
        format!(r#"{{"plugin":"odd","key":[1,"a\n"],"version":1,"state":{state}}}"#)
    );
}
