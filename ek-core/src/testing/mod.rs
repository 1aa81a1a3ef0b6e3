//! Runs one plugin on the real engine, with fakes for its dependencies and a clock that stands still.
//!
//! ```
//! use ek_core::prelude::*;
//! use ek_core::testing::Fake;
//! # #[plugin(manual)] struct Risk;
//! # #[handlers] impl Risk { #[on_req] fn reserve(&self, _amount: u64) -> bool { false } }
//! # #[plugin(deps = [Risk])] #[derive(Default)] struct Trader { filled: bool }
//! # #[handlers] impl Trader { #[on_notice] fn buy(&mut self, ctx: &Ctx<Self>, price: u64) -> Result<(), AskError> {
//! #     ctx.dep::<Risk>().reserve(price).wait().map(|fits| self.filled = fits) } }
//!
//! let risk = Fake::<Risk>::new().on(RiskRef::reserve, |&amount| amount < 100);
//! let test = MainEngine::builder().fake(risk).test::<Trader>();
//! test.stub().buy(40).send()?;
//! assert_eq!(test.calls(RiskRef::reserve), [40]);
//! assert!(test.inspect(|trader| trader.filled));
//! # Ok::<(), BoxError>(())
//! ```
//!
//! It needs the `testing` feature. The manual has [a page on testing](crate::manual::testing).

mod fake;
mod method;
mod recorder;
mod test;

pub use fake::Fake;
#[doc(hidden)]
pub use fake::Fakeable;
pub use method::StubMethod;
pub use test::Test;
