//! A stub's method, such as `RiskRef::reserve`, as a typed name for its route.

use crate::{AskCall, SendCall, Stub};

/// A method of a stub, named without calling it: `RiskRef::reserve`. It may have up to 12 arguments.
#[diagnostic::on_unimplemented(
    message = "this is not a method of a stub",
    label = "name it by the stub's type, as in `RiskRef::reserve`"
)]
pub trait StubMethod<Shape>: 'static {
    /// The stub that it belongs to.
    type Stub: Stub;
    /// Its one argument, or a tuple of none or several.
    type Arguments: Send + 'static;
    /// What a request is answered with, and `()` for a notice.
    type Reply: Send + 'static;
}

macro_rules! arities {
    ($($argument:ident)*) => {
        #[allow(unused_parens, reason = "one argument is not a tuple")]
        impl<M, S, R, $($argument),*> StubMethod<(S, R, ($($argument,)*))> for M
        where
            M: Fn(&S, $($argument),*) -> R + 'static,
            S: Stub,
            R: Call,
            $($argument: Send + 'static,)*
        {
            type Stub = S;
            type Arguments = ($($argument),*);
            type Reply = R::Reply;
        }
        arities!(@fewer $($argument)*);
    };
    (@fewer) => {};
    (@fewer $first:ident $($rest:ident)*) => { arities!($($rest)*); };
}

arities!(A B C D E F G H I J K L);

/// What a stub's method returns.
pub trait Call {
    type Reply: Send + 'static;
}

impl<R: Send + 'static> Call for AskCall<R> {
    type Reply = R;
}

impl Call for SendCall {
    type Reply = ();
}
