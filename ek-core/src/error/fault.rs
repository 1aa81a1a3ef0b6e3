//! Users' errors, kept as they are and put into words.

use std::error::Error;
use std::fmt::{self, Write};
use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

/// Any error. Handlers, hooks and `main` can return it and use `?` freely.
pub type BoxError = Box<dyn Error + Send + Sync>;

/// The error that a hook or handler returned. It is the [`source`](Error::source) of the engine's
/// error, so that it can be downcast. Two are equal if their messages are.
#[derive(Clone)]
pub struct UserError(Arc<AssertUnwindSafe<Guarded>>);

/// It is dropped on whichever thread lets go of it last, which a panic must not harm.
struct Guarded(Option<BoxError>);

impl Drop for Guarded {
    fn drop(&mut self) {
        let _ = ek_reactor::__host::catch_panic(|| self.0 = None);
    }
}

impl UserError {
    pub(crate) fn new(error: BoxError) -> Self {
        Self(Arc::new(AssertUnwindSafe(Guarded(Some(error)))))
    }
}

impl Deref for UserError {
    type Target = dyn Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        let AssertUnwindSafe(Guarded(error)) = &*self.0;
        error.as_deref().expect("it is held until the drop")
    }
}

impl PartialEq for UserError {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl Eq for UserError {}

impl fmt::Debug for UserError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

/// What went wrong in words, and the error behind it if there is one.
#[derive(Clone, Default)]
pub(crate) struct Fault {
    pub(crate) text: String,
    pub(crate) source: Option<UserError>,
}

impl Fault {
    /// If the error panics as it is displayed, the panic's message stands for it.
    pub(crate) fn of(error: impl Into<BoxError>) -> Self {
        let source = UserError::new(error.into());
        match ek_reactor::__host::catch_panic(|| describe(&*source)) {
            Ok(text) => Self { text, source: Some(source) },
            Err(panic) => panic.into(),
        }
    }

    /// Puts `context` and a colon before its words.
    pub(crate) fn within(self, context: impl fmt::Display) -> Self {
        Self { text: format!("{context}: {}", self.text), ..self }
    }
}

impl From<String> for Fault {
    fn from(text: String) -> Self {
        Self { text, source: None }
    }
}

/// An error and its sources, on one line. A source that has been quoted already is left out.
pub(crate) fn describe(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    for source in std::iter::successors(error.source(), |&error| error.source()) {
        let more = source.to_string();
        if !text.contains(&more) {
            text = format!("{text}: {more}");
        }
    }
    text
}

/// Text that can neither start a new line nor steer a terminal.
pub(crate) fn escaped(text: &str) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        text.chars().try_for_each(|c| match c {
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                write!(f, "{}", c.escape_unicode())
            }
            _ if c.is_control() => write!(f, "{}", c.escape_debug()),
            _ => f.write_char(c),
        })
    })
}

/// Of these names, the one that is spelt most like `wanted`.
pub(crate) fn nearest<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    // What is far longer than any name costs no more than one.
    let wanted: String = wanted.chars().take(256).flat_map(char::to_lowercase).collect();
    names.min_by_key(|name| strsim::osa_distance(&wanted, &name.to_lowercase()))
}
