//! Runs a listener as a plugin's producer.

use std::time::Duration;

use ek_core::{BoxError, Cause, Ctx, Level, Message, Producer, SendCall, SendError};

use crate::decoder::Decoder;
use crate::listener::Listener;
use crate::{Rejected, server};

/// How long a source waits before it tries a quarantined subscriber again. It doubles each time.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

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
            Ok(deliver(&producer, output, publish)?)
        })
    });
}

/// Publishes one output. While all its subscribers are quarantined this waits, so nothing more is read.
fn deliver<P, T: Message>(
    producer: &Producer<P>,
    mut output: Result<T, Rejected>,
    publish: fn(&Ctx<P>, Result<T, Rejected>) -> SendCall,
) -> Result<(), SendError> {
    let mut pause = FIRST_PAUSE;
    loop {
        let is_last_try = producer.is_stopped();
        let Err(refused) = publish(producer, output).or_return().send() else { return Ok(()) };
        let is_quarantined =
            matches!(refused.error, SendError::TargetGone { cause: Cause::Quarantined(_), .. });
        let returned = refused.message().map(Ok).or_else(|| refused.message().map(Err));
        let Some(returned) = returned.filter(|_| is_quarantined && !is_last_try) else {
            return Err(refused.error);
        };
        if pause == FIRST_PAUSE {
            producer.log(Level::Warn, format_args!("has stopped reading, since {refused}"));
        }
        output = returned;
        let _ = producer.sleep(pause);
        pause = (2 * pause).min(LONGEST_PAUSE);
    }
}
