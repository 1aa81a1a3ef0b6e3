//! Timers, signals, descriptors, children and paths, as a plugin's mail.

use std::any::Any;
use std::fmt;
use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::{Ctx, PluginContext};
use crate::address::{Hub, Outlet, WatchKey};
use crate::base::fresh_id;
use crate::envelope::{Callback, Happened, Kind, Pulse};
use crate::error::BoxError;
use crate::reactor::{__host, Clock, EventLoop, Interest, Mode, Ready, SourceId, Tick, Timer};

type Done = Result<(), BoxError>;

/// A timer or watch that a plugin has registered. Dropping this does not cancel it; stopping,
/// restarting or removing the plugin does.
#[derive(Clone)]
pub struct Watch {
    key: WatchKey,
    hub: Weak<Hub>,
}

impl Watch {
    /// Ends it. Its callback is not started again, even if it is already in the mailbox.
    pub fn cancel(&self) {
        self.hub.upgrade().map(|hub| hub.events.cancel(self.key..=self.key));
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Watch").field(&self.key.1).finish()
    }
}

/// Cancels a watch unless told that it goes on, so that a panic ends it too.
struct Ending<'a>(Option<&'a Watch>);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.into_iter().for_each(Watch::cancel);
    }
}

/// Each callback runs on the plugin's worker, in its turn among the mail, as a handler does. An
/// error or a panic in it counts as a handler's would.
impl<P: 'static> Ctx<P> {
    /// Calls back once, after this long.
    pub fn after(
        &self,
        delay: Duration,
        callback: impl FnOnce(&mut P, &Self) -> Done + Send + 'static,
    ) -> io::Result<Watch> {
        let mut callback = Some(callback);
        self.timer(Timer::after(delay), move |plugin, ctx, _| {
            callback.take().map_or(Ok(()), |it| it(plugin, ctx))
        })
    }

    /// Calls back at each multiple of the period, without drift. A plugin that falls behind gets one
    /// tick, with the number that it missed.
    pub fn every(
        &self,
        period: Duration,
        callback: impl FnMut(&mut P, &Self, Tick) -> Done + Send + 'static,
    ) -> io::Result<Watch> {
        self.timer(Timer::every(period), callback)
    }

    /// Calls back when the timer fires, which may go by another clock or a time of day.
    pub fn timer(
        &self,
        timer: Timer,
        mut callback: impl FnMut(&mut P, &Self, Tick) -> Done + Send + 'static,
    ) -> io::Result<Watch> {
        __host::check(&timer)?;
        let (watch, outlet) = self.outlet(move |plugin, ctx, happened, watch| {
            let _ending = Ending(Some(watch).filter(|_| timer.period().is_none()));
            callback(plugin, ctx, __host::tick(happened.times.saturating_sub(1)))
        });
        self.register_timer(watch, outlet, timer)
    }

    /// Calls back while `fd` is ready, for as long as the callback returns `Ok(true)` and does not panic. It is not
    /// looked at again until the callback has run, so a slow plugin slows the other end. Ending the
    /// watch drops `fd`.
    pub fn watch_fd<F: AsFd + Send + 'static>(
        &self,
        mut fd: F,
        interest: Interest,
        mut callback: impl FnMut(&mut P, &Self, &mut F, Ready) -> Result<bool, BoxError>
        + Send
        + 'static,
    ) -> io::Result<Watch> {
        let duplicate = fd.as_fd().try_clone_to_owned()?;
        let (watch, outlet) = self.outlet(move |plugin, ctx, happened, watch| {
            let mut ending = Ending(Some(watch));
            if callback(plugin, ctx, &mut fd, happened.ready)? {
                ending.0 = None;
                ctx.wiring.hub.events.rearm(watch.key);
            }
            Ok(())
        });
        self.register(watch, outlet, true, move |event_loop, outlet| {
            add_once(event_loop, duplicate, interest, outlet)
        })
    }

    /// Calls back once, when the child has exited. The child stays yours: `wait` for it then, which
    /// does not block, to reap it and learn its status.
    #[cfg(target_os = "linux")]
    pub fn watch_child(
        &self,
        child: &mut std::process::Child,
        callback: impl FnOnce(&mut P, &Self) -> Done + Send + 'static,
    ) -> io::Result<Watch> {
        let Some(exit) = __host::exit_descriptor(child)? else {
            return self.after(Duration::ZERO, callback);
        };
        let mut callback = Some(callback);
        let (watch, outlet) = self.outlet(move |plugin, ctx, _, watch| {
            watch.cancel();
            callback.take().map_or(Ok(()), |it| it(plugin, ctx))
        });
        self.register(watch, outlet, true, move |event_loop, outlet| {
            add_once(event_loop, exit, Interest::Read, outlet)
        })
    }

    /// Calls back with the paths that have changed, as [`EventLoop::add_path`] does.
    #[cfg(target_os = "linux")]
    pub fn watch_path(
        &self,
        path: impl AsRef<std::path::Path>,
        mut callback: impl FnMut(&mut P, &Self, Vec<std::path::PathBuf>) -> Done + Send + 'static,
    ) -> io::Result<Watch> {
        let path = path.as_ref().to_owned();
        let (watch, outlet) = self.outlet(move |plugin, ctx, happened, _| {
            callback(plugin, ctx, happened.paths.into_iter().collect())
        });
        self.register(watch, outlet, true, move |event_loop, outlet| {
            event_loop.add_path(path.clone(), move |_, changed| {
                let note = |all: &mut Happened| {
                    changed
                        .into_iter()
                        .for_each(|it| __host::note_change(&mut all.paths, &path, it))
                };
                outlet.happen(note);
                Ok(())
            })
        })
    }

    fn outlet(
        &self,
        mut callback: impl FnMut(&mut P, &Self, Happened, &Watch) -> Done + Send + 'static,
    ) -> (Watch, Outlet) {
        let watch = self.new_watch();
        let own = watch.clone();
        let erased: Callback = Box::new(move |plugin: &mut dyn Any, ctx: &dyn Any, happened| {
            let (plugin, ctx) = plugin
                .downcast_mut()
                .zip(ctx.downcast_ref())
                .ok_or("a watch came to another plugin")?;
            callback(plugin, ctx, happened, &own)
        });
        let route = self.wiring.address.routes.len() as u32 - 1;
        (
            watch,
            Outlet {
                pulse: Pulse::new(Some(erased)),
                mailbox: self.instance.mailbox.clone(),
                route,
            },
        )
    }
}

impl PluginContext {
    fn new_watch(&self) -> Watch {
        Watch { key: (self.instance.mailbox.id, fresh_id()), hub: Arc::downgrade(&self.wiring.hub) }
    }

    /// With `confirm`, waits the few microseconds until the source is in the loop, or has failed.
    fn register(
        &self,
        watch: Watch,
        outlet: Outlet,
        confirm: bool,
        add: impl FnOnce(&mut EventLoop, Outlet) -> io::Result<SourceId> + Send + 'static,
    ) -> io::Result<Watch> {
        if self.instance.mailbox.is_down() {
            return Err(io::Error::other(format!("`{}` has stopped", self.name())));
        }
        let pulse = outlet.pulse.clone();
        let added = self
            .wiring
            .hub
            .events
            .watch(watch.key, pulse.clone(), |event_loop| add(event_loop, outlet))?;
        if confirm {
            added.wait().inspect_err(|_| watch.cancel())?;
        }
        Ok(watch)
    }

    fn register_timer(&self, watch: Watch, outlet: Outlet, timer: Timer) -> io::Result<Watch> {
        #[cfg(feature = "testing")]
        let timer = self.wiring.hub.site.time.get().map_or(timer, |time| {
            let (delay, period, outlet) = (timer.delay(), timer.period(), outlet.clone());
            time.add_timer(
                self.instance.mailbox.id,
                delay,
                Box::new(move || {
                    outlet.tick(1);
                    period.filter(|_| !outlet.pulse.is_cancelled())
                }),
            );
            // One that never fires, so that it is cancelled as any other is.
            Timer::after(Duration::MAX)
        });
        // Only a timerfd can fail to be made, so a monotonic timer need not be waited for.
        self.register(
            watch,
            outlet,
            timer.clock() != Clock::Monotonic,
            move |event_loop, outlet| {
                event_loop.add_timer(timer, move |_, tick| {
                    outlet.tick(1 + tick.missed);
                    Ok(())
                })
            },
        )
    }

    /// Starts the timers and signals that the plugin's routes declare.
    pub(crate) fn watch_routes(&self) -> io::Result<()> {
        for (route, declared) in (0..).zip(self.wiring.address.routes.iter()) {
            let outlet = || Outlet {
                pulse: Pulse::new(None),
                mailbox: self.instance.mailbox.clone(),
                route,
            };
            match declared.kind {
                Kind::Timer(period) => {
                    self.register_timer(self.new_watch(), outlet(), Timer::every(period))?;
                }
                Kind::Signals(signals) => {
                    for &signal in signals {
                        let (events, mailbox) = (&self.wiring.hub.events, &self.instance.mailbox);
                        let Some(key) = events.signal_key(mailbox, route, signal) else { continue };
                        self.register(
                            Watch { key, ..self.new_watch() },
                            outlet(),
                            true,
                            move |event_loop, outlet| {
                                event_loop.add_signal(signal, move |_, signal| {
                                    outlet.happen(|happened| happened.signal = Some(signal));
                                    Ok(())
                                })
                            },
                        )?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Cancels all that this instance has registered, and waits until the loop has let it go.
    pub(crate) fn cancel_watches(&self) {
        self.wiring
            .hub
            .events
            .cancel_all(&self.instance.mailbox)
            .into_iter()
            .for_each(|wait| wait());
    }
}

fn add_once(
    event_loop: &mut EventLoop,
    fd: std::os::fd::OwnedFd,
    interest: Interest,
    outlet: Outlet,
) -> io::Result<SourceId> {
    let id = event_loop.add_io(fd, interest, move |_, _, ready| {
        outlet.happen(|happened| happened.ready = ready);
        Ok(())
    })?;
    event_loop.set_mode(id, Mode::OneShot).map(|()| id)
}
