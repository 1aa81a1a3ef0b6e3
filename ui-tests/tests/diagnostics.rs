//! Each file in `fail` makes one mistake, and must get one error.

use std::fs;

#[test]
fn the_errors_are_as_recorded() {
    let cases = trybuild::TestCases::new();
    for path in fs::read_dir("fail").unwrap().map(|entry| entry.unwrap().path()) {
        // Windows has an error of its own for a signal that it lacks.
        let differs = cfg!(windows) && path.ends_with("signal_unknown.rs");
        if path.extension().is_some_and(|it| it == "rs") && !differs {
            cases.compile_fail(path);
        }
    }
}

#[test]
fn one_mistake_gives_one_error() {
    let mut cases = 0;
    for path in fs::read_dir("fail").unwrap().map(|entry| entry.unwrap().path()) {
        if path.extension().is_some_and(|it| it == "stderr") {
            let text = fs::read_to_string(&path).unwrap();
            let errors = text.lines().filter(|line| line.starts_with("error")).count();
            let mistakes = match path.file_stem().and_then(|it| it.to_str()) {
                Some("several_mistakes") => 4,
                // No macro sees this impl, so rustc's own error follows ours.
                Some("service_impl_without_handlers") => 2,
                _ => 1,
            };
            assert_eq!(errors, mistakes, "{}", path.display());
            cases += 1;
        }
    }
    assert!(cases > 0);
}
