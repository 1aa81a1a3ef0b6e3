//! Times a clean debug build of one of the programs in `build`, with its sources already fetched.

use std::process::Command;
use std::time::Instant;

use crate::work::each;

pub fn measure(package: &str) -> f64 {
    let target = tempfile::tempdir().unwrap();
    let cargo = |args: &[&str]| {
        let mut command = Command::new(env!("CARGO"));
        command.current_dir(env!("CARGO_MANIFEST_DIR")).env("CARGO_TARGET_DIR", target.path());
        // ek-core is a path dependency here, which cargo would build incrementally, as it builds no other kind.
        command.env("CARGO_INCREMENTAL", "0");
        assert!(command.args(args).args(["--quiet", "--locked"]).status().unwrap().success());
    };
    cargo(&["fetch"]);
    let begun = Instant::now();
    cargo(&["build", "--package", package]);
    let time = each(begun, 1);
    cargo(&["run", "--package", package]);
    time
}
