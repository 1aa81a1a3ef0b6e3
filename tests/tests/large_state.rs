//! Plugins that hold much in place. A stack overflow aborts, so these have a process of their own.

use std::hint::black_box;

use ek_core::prelude::*;
use ek_tests::*;

const SIZE: usize = 900 << 10;

macro_rules! tests_with {
    ($module:ident, $($key:tt)*) => {
        mod $module {
            use super::*;

            #[plugin(manual, $($key)*)]
            struct Table([u8; SIZE]);

            #[handlers]
            impl Table {
                #[new]
                fn new() -> Self {
                    Self([1; SIZE])
                }

                #[on_req]
                fn bump(&mut self) -> u8 {
                    self.0[SIZE - 1] += 1;
                    self.0[SIZE - 1]
                }
            }

            #[plugin(manual, on_panic = restart, $($key)*)]
            struct Loaded([u8; SIZE]);

            #[handlers]
            impl Loaded {
                #[new]
                async fn new() -> Result<Self, BoxError> {
                    std::future::ready(()).await;
                    Ok(Self([1; SIZE]))
                }

                #[on_req]
                async fn through_a_buffer(&self) -> u8 {
                    let buffer = self.0;
                    std::future::ready(()).await;
                    black_box(&buffer)[SIZE - 1]
                }

                #[on_notice]
                fn crash(&self) {
                    panic!("boom");
                }
            }

            fn works(engine: &MainEngine) {
                assert_eq!(engine.get::<Table>().unwrap().bump().wait(), Ok(2));
                engine.close().unwrap();
            }

            #[test]
            fn large_state_is_constructed() {
                works(&quiet().with::<Table>().start().unwrap());
            }

            #[test]
            fn large_state_comes_from_a_closure() {
                works(&quiet().plugin_with("table", |_| Ok(Table::new())).start().unwrap());
            }

            #[test]
            fn large_state_is_handed_to_the_builder() {
                works(&quiet().plugin(Table::new()).start().unwrap());
            }

            #[test]
            fn large_state_is_handed_to_a_running_engine() {
                let engine = quiet().start().unwrap();
                engine.add_plugin(Table::new()).unwrap();
                works(&engine);
            }

            #[test]
            fn large_futures_run_before_and_after_a_restart() {
                let engine = quiet().with::<Loaded>().start().unwrap();
                let loaded = engine.get::<Loaded>().unwrap();
                assert_eq!(loaded.through_a_buffer().wait(), Ok(1));
                loaded.crash().send().unwrap();
                assert_eq!(loaded.through_a_buffer().wait(), Ok(1));
                assert_eq!(engine.stats()["loaded"].restarts, 1);
            }
        }
    };
}

tests_with!(on_the_pool,);
tests_with!(on_a_thread, thread);
tests_with!(shared, shared);
tests_with!(in_a_group, shared = "group");

#[test]
fn a_chain_of_inline_handlers_with_large_locals_fits_its_askers_stack() {
    #[plugin(manual)]
    struct Link(Option<LinkRef>);

    #[handlers]
    impl Link {
        #[on_req(inline)]
        fn length(&self, _: &Ctx<Self>) -> usize {
            let buffer = black_box([1u8; 80 << 10]);
            let rest = self.0.as_ref().map_or(0, |next| next.length().wait().unwrap());
            rest + usize::from(black_box(&buffer)[0])
        }
    }

    let engine = quiet().start().unwrap();
    let mut first = None;
    for name in (0..30).map(|at| format!("link{at}")) {
        engine.add_plugin_as(&name, Link(first)).unwrap();
        first = Some(engine.get_named::<Link>(&name).unwrap());
    }
    engine.settle().unwrap();
    let asker = std::thread::Builder::new().stack_size(1 << 20);
    let asking = asker.spawn(move || first.unwrap().length().wait());
    assert_eq!(asking.unwrap().join().unwrap(), Ok(30));
    engine.close().unwrap();
}
