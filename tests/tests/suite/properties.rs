use ek_tests::chaos;

/// `EK_SEED=17` runs that seed alone.
#[test]
fn random_engines_keep_every_promise() {
    let seeds = std::env::var("EK_SEED").map_or(0..=99, |seed| {
        let seed = seed.parse().expect("EK_SEED is a number");
        seed..=seed
    });
    for seed in seeds {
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
