//! Two private plugins, each in a module that nothing refers to from outside.

mod names {
    use ek_core::prelude::*;

    #[plugin]
    #[derive(Default)]
    pub(crate) struct Names;

    #[handlers]
    impl Names {
        #[on_req]
        fn of(&self, id: u32) -> String {
            format!("visitor {id}")
        }
    }
}

mod greeter {
    use ek_core::prelude::*;

    use crate::names::Names;

    #[plugin(deps = [Names])]
    #[derive(Default)]
    struct Greeter;

    #[handlers]
    impl Greeter {
        #[on_req]
        fn greet(&self, ctx: &Ctx<Self>, id: u32) -> Result<String, AskError> {
            Ok(format!("hello, {}", ctx.dep::<Names>().of(id).wait()?))
        }
    }
}
