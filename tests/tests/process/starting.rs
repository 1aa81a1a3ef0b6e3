//! What a child is given, and each way that it can fail to start.

use ek_process::{Contract, Terms};

use super::*;

fn failure<C: Contract>(program: Program) -> String {
    let builder = quiet().plugin(Books::default()).plugin_as("child", Process::<C>::new(program));
    builder.start().unwrap_err().to_string()
}

#[test]
fn a_child_gets_its_arguments_environment_and_settings_as_they_are() {
    for program in workers() {
        let program = program.arg("$HOME; *").arg("a \"b\"").env("COLOUR", "dark red");
        let host = Host::of(with_motto(program, "ever\nupward"));
        assert_eq!(host.obey("arguments"), "$HOME; *|a \"b\"");
        assert_eq!(host.obey("colour"), "dark red");
        assert_eq!(host.obey("motto"), "ever\nupward");
    }
}

#[test]
fn a_missing_method_fails_the_start_by_name() {
    struct More;

    impl Contract for More {
        fn terms() -> Terms {
            Hired::terms().provides::<dyn Patient>("patient").takes::<Ping>("ping")
        }
    }

    #[derive(serde::Serialize, serde::Deserialize)]
    struct Ping;

    for program in workers() {
        let words = ["child", "lacks the request `patient.hold`", "the event `ping`"];
        assert_says(failure::<More>(program), &words);
    }
}

#[test]
fn a_child_in_rust_that_wants_more_than_it_is_granted_does_not_start() {
    struct Less;

    impl Contract for Less {
        fn terms() -> Terms {
            Terms::new().provides::<dyn Work>("work")
        }
    }

    assert_says(failure::<Less>(workers().remove(0)), &["`ledger.record`", "`tock`"]);
}

#[test]
fn a_failure_to_start_has_the_childs_reason() {
    for program in workers() {
        assert_says(
            failure::<Hired>(with_motto(program, "never")),
            &["child", "it will not start"],
        );
    }
}

#[test]
fn a_command_that_is_missing_or_is_no_plugin_is_named() {
    assert_says(
        failure::<Hired>(Program::new("no-such-plugin")),
        &["cannot run", "no-such-plugin"],
    );
    let exits = Program::new(CHILD).arg("nothing");
    assert_says(failure::<Hired>(exits), &["ended with exit", "there is no such process"]);
}

#[test]
fn a_child_that_says_nothing_is_killed_at_its_start_timeout() {
    let silent = Program::new(CHILD).arg("parrot").start_timeout(BRIEFLY);
    assert_says(failure::<Hired>(silent), &["did not start within 30ms, and was killed"]);
}

#[test]
fn a_child_that_is_run_by_hand_says_what_it_is() {
    let output = std::process::Command::new(CHILD).arg("worker").output().unwrap();
    assert!(!output.status.success());
    assert_says(String::from_utf8_lossy(&output.stderr), &["for a host to start"]);
}

#[test]
fn settings_that_are_too_large_fail_the_start() {
    let program = with_motto(workers().remove(0), &"x".repeat(5000)).max_message_bytes(4096);
    assert_says(failure::<Hired>(program), &["its settings", "bytes as JSON"]);
}

#[cfg(unix)]
#[test]
fn a_python_method_that_would_never_run_fails_the_start() {
    for method in ["@on_event('tick')\n def tick(self): yield", "async def on_stop(self): pass"] {
        let source = format!("from ek_plugin import *\nclass P(Plugin):\n {method}\nP().run()");
        let program = Program::new("python3").arg("-Bc").arg(source).env("PYTHONPATH", PYTHON_PATH);
        assert_says(failure::<Hired>(program), &["must not be async or a generator"]);
    }
}

#[cfg(unix)]
#[test]
fn a_python_handler_with_the_name_of_a_built_in_method_fails_the_start() {
    let source = "from ek_plugin import *\nclass P(Plugin):\n @on_event('tick')\n def run(self, tick): pass\nP().run()";
    let program = Program::new("python3").arg("-Bc").arg(source).env("PYTHONPATH", PYTHON_PATH);
    assert_says(failure::<Hired>(program), &["would hide Plugin.run"]);
}
