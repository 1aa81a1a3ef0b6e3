//! Uses every macro with ek-core under another name, no prelude, no `unsafe` and no warnings.

#![no_implicit_prelude]
#![forbid(unsafe_code, dead_code, unused_imports, private_interfaces, private_bounds)]
#![deny(warnings, missing_docs, unreachable_pub, unused_qualifications, unused_results)]
#![deny(elided_lifetimes_in_paths, missing_debug_implementations, trivial_casts, clippy::pedantic)]

/// Shadows what generated code might take for granted.
#[derive(Debug)]
pub struct Result;

/// Shadows what generated code might take for granted.
#[derive(Debug)]
pub struct Vec;

/// Shadows what generated code might take for granted.
#[derive(Debug)]
pub struct Ok;

/// Shadows what generated code might take for granted.
#[derive(Debug)]
pub struct Some;

struct Secret(u8);

/// A contract.
#[::host::service(crate = ::host)]
pub trait Doubling {
    /// Doubles.
    #[on_req]
    fn double(&mut self, number: u8) -> u8;

    /// Does nothing.
    #[on_notice]
    fn ignore(&mut self) {}
}

/// A public plugin with a private message.
#[::host::plugin(crate = ::host, provides = [Doubling], publishes = [Secret], mailbox = 8, on_panic = restart)]
#[derive(Debug)]
pub struct Open(u8);

#[::host::handlers(crate = ::host)]
impl Open {
    #[new]
    fn build() -> Self {
        Self(2)
    }

    #[on_req]
    fn reveal(&self, Secret(secret): Secret) -> Secret {
        Secret(secret + self.0)
    }

    #[deprecated = "use `reveal`"]
    #[allow(non_snake_case)]
    #[on_notice]
    fn Old(&mut self, Value: u8) {
        self.0 = Value;
    }

    #[on_req]
    fn clone(&self) -> u8 {
        self.0
    }

    #[on_event]
    fn overhear(&mut self, secret: &Secret) {
        self.0 = secret.0;
    }

    #[on_stop]
    fn stop(&mut self) {
        self.0 = 0;
    }
}

#[::host::handlers(crate = ::host)]
impl Doubling for Open {
    fn double(&mut self, number: u8) -> u8 {
        number * self.0
    }
}

#[::host::plugin(crate = "::host", deps = [Open, dyn Doubling, all(dyn Doubling), "open"])]
#[derive(::std::default::Default)]
struct Hidden(u8);

#[::host::handlers(crate = "::host")]
impl Hidden {
    #[on_req]
    async fn total(
        &mut self,
        ctx: &::host::Ctx<Self>,
    ) -> ::std::result::Result<u8, ::host::AskError> {
        let Secret(secret) = ctx.dep::<Open>().reveal(Secret(self.0)).await?;
        ctx.dep::<dyn Doubling>().double(secret).await
    }
}

#[cfg(test)]
#[::std::prelude::v1::test]
fn it_runs() {
    let engine = ::host::MainEngine::builder().discover().start().unwrap();
    ::std::assert_eq!(engine.get::<Hidden>().unwrap().total().wait().unwrap().unwrap(), 4);
}
