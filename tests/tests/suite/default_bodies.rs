//! The arguments of a service's default body live and drop as those of any function do.

use std::sync::{Arc, Mutex};

use ek_core::prelude::*;
use ek_tests::*;

type Diary = Arc<Mutex<Vec<&'static str>>>;

/// Writes its name in the diary when it is dropped.
struct Token(&'static str, Diary);

impl Drop for Token {
    fn drop(&mut self) {
        self.1.lock().unwrap().push(self.0);
    }
}

struct Pair {
    left: Token,
    right: Token,
}

/// Writes one signature and body as a plain function and as default bodies, and compares them.
macro_rules! drops_as_a_function_does {
    ($test:ident, |$token:ident| ($($value:expr),*), ($($inputs:tt)*) $body:block) => {
        #[test]
        #[allow(clippy::toplevel_ref_arg)]
        fn $test() {
            fn plain($($inputs)*) $body

            #[service]
            trait Work {
                #[on_req]
                fn request(&mut self, $($inputs)*) $body

                #[on_req]
                async fn awaiting(&mut self, _ctx: &Ctx<Self>, $($inputs)*) $body

                #[on_notice]
                fn notice(&mut self, $($inputs)*) $body

                #[on_req]
                fn flush(&mut self) {}
            }

            #[plugin(manual, provides = [Work])]
            #[derive(Default)]
            struct Worker;

            #[handlers]
            impl Work for Worker {}

            let diary = Diary::default();
            let $token = |name| Token(name, diary.clone());
            let dropped = || std::mem::take(&mut *diary.lock().unwrap());
            plain($($value),*);
            let expected = dropped();

            let engine = quiet().with::<Worker>().start().unwrap();
            let work = engine.get::<dyn Work>().unwrap();
            work.request($($value),*).wait().unwrap();
            assert_eq!(dropped(), expected);
            work.awaiting($($value),*).wait().unwrap();
            assert_eq!(dropped(), expected);
            work.notice($($value),*).send().unwrap();
            work.flush().wait().unwrap();
            assert_eq!(dropped(), expected);
        }
    };
}

drops_as_a_function_does!(
    unused_arguments_outlive_the_body,
    |token| (token("named"), token("wild"), token("used")),
    (_named: Token, _: Token, used: Token) {
        let _local = Token("local", used.1.clone());
    }
);

drops_as_a_function_does!(
    what_a_pattern_leaves_unbound_outlives_the_body,
    |token| ((token("a"), token("b")), Pair { left: token("c"), right: token("d") }, token("e")),
    ((_, b): (Token, Token), Pair { left: _c, .. }: Pair, ref mut e: Token) {
        e.0 = "changed";
        b.1.lock().unwrap().push("body");
    }
);

drops_as_a_function_does!(
    an_argument_that_is_partly_or_maybe_moved_keeps_its_place,
    |token| (Pair { left: token("a"), right: token("b") }, token("kept"), token("last")),
    (pair: Pair, mut kept: Token, _last: Token) {
        kept.0 = pair.left.0;
        drop(pair.right);
        if kept.0.is_empty() {
            drop(kept);
        }
    }
);
