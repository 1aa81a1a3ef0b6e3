//! Runs a listener as a plugin's producer.

use ek_core::{BoxError, Ctx, Level, SendCall};

use crate::decoder::Decoder;
use crate::listener::Listener;
use crate::{Rejected, server};

/// A second instance would open a second port, or fail to.
pub(crate) fn refuse_pool(ctx: &ek_core::PluginContext) -> Result<(), BoxError> {
    match ctx.instance() {
        0 => Ok(()),
        _ => Err("a source has one port, so it cannot be a pool; make its subscriber one".into()),
    }
}

/// Serves as a producer of the plugin. Of each reason's rejections, the 1st, 2nd, 4th and so on are logged.
pub(crate) fn produce<P: 'static, D: Decoder>(
    listener: Listener,
    ctx: &Ctx<P>,
    decoder: impl Fn() -> D + Send + 'static,
    publish: fn(&Ctx<P>, Result<D::Item, Rejected>) -> SendCall,
) {
    ctx.spawn(move |producer| {
        let (control, token) = (listener.control.clone(), producer.stop_token().clone());
        producer.stop_token().on_stop(move || {
            // Looking is what lets a producer send on, however long the subscribers take.
            if token.is_stopped() {
                control.stop();
            }
        });
        let monitor = listener.monitor.clone();
        server::serve(listener, decoder, move |output| {
            if let Err(rejected) = &output {
                let count = monitor.count(|it| it.rejected[&rejected.reason]);
                if count.is_power_of_two() {
                    producer.log(Level::Warn, format_args!("rejected {rejected} ({count} so far)"));
                }
            }
            Ok(publish(&producer, output).send()?)
        })
    });
}
