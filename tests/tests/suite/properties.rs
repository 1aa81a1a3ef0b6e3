use ek_tests::chaos;

/// `EK_SEED=17` runs that seed alone.
fn seeds(last: u64) -> std::ops::RangeInclusive<u64> {
    std::env::var("EK_SEED").map_or(0..=last, |seed| {
        let seed = seed.parse().expect("EK_SEED is a number");
        seed..=seed
    })
}

#[test]
#[cfg(feature = "config")]
fn random_pipelines_lose_repeat_and_reorder_nothing_through_reloads() {
    for seed in seeds(19) {
        if let Err(broken) = chaos::pipelines::run(seed, 15) {
            panic!("seed {seed}: {broken}");
        }
    }
}

#[test]
fn random_engines_keep_every_promise() {
    for seed in seeds(99) {
        let mut looks = 0;
        let enough = |handled| {
            looks += 1;
            handled >= 1_500 || looks > 100
        };
        if let Err(broken) = chaos::run(seed, true, enough) {
            panic!("seed {seed}: {broken}");
        }
    }
}
