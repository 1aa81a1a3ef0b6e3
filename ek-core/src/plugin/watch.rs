//! Timers, signals, descriptors, children and paths, as a plugin's mail.

use std::any::Any;
use std::fmt;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use ek_reactor::{AsFd, EventLoop, Interest, Ready, SourceId, Tick, Timer};

use super::context::{Ctx, Instance, PluginContext};
use crate::error::BoxError;
use crate::message::{Route, RouteKind};
use crate::routing::{Level, Router};
use crate::sources::{Callback, Firings, Lifetime, Recurrence, Trigger, WatchKey};
use crate::sync::next_serial;

type Done = Result<(), BoxError>;

/// A timer or watch that a plugin has registered. Dropping this does not cancel it; stopping,
/// restarting or removing the plugin does.
#[derive(Clone)]
pub struct Watch {
    key: WatchKey,
    router: Weak<Router>,
}

impl Watch {
    /// Ends it. Its callback is not started again, even if it is already in the mailbox.
    pub fn cancel(&self) {
        if let Some(router) = self.router.upgrade() {
            router.watches.cancel(self.key);
        }
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Watch").field(&self.key.number).finish()
    }
}

/// Cancels a watch unless told that it goes on, so that a panic ends it too.
struct CancelOnDrop<'a>(Option<&'a Watch>);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(watch) = self.0 {
            watch.cancel();
        }
    }
}

/// Each callback runs in its turn among the plugin's mail, as a handler does. An
/// error or a panic in it counts as a handler's would.
impl<P: 'static> Ctx<P> {
    /// Calls back once, after this long. `settle` and `close` wait for it only if it is due. If the
    /// plugin stops before that, it is counted as expired and logged. To have it waited for, give
    /// [`sleep`](PluginContext::sleep) to [`task`](Self::task).
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// #[plugin(deps = [Risk])]
    /// #[derive(Default)]
    /// struct Trader;
    ///
    /// #[handlers]
    /// impl Trader {
    ///     #[on_notice]
    ///     fn hold(&mut self, ctx: &Ctx<Self>, amount: u64) -> std::io::Result<()> {
    ///         ctx.after(Duration::from_secs(30), move |_trader, ctx| Ok(ctx.dep::<Risk>().release(amount).send()?))?;
    ///         Ok(())
    ///     }
    /// }
    /// # fn main() {}
    /// ```
    ///
    /// # Errors
    /// If the plugin has stopped.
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
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// #[plugin]
    /// #[derive(Default)]
    /// struct Trader;
    ///
    /// #[handlers]
    /// impl Trader {
    ///     #[on_start]
    ///     fn start(&mut self, ctx: &Ctx<Self>) -> std::io::Result<()> {
    ///         ctx.every(Duration::from_secs(60), |_trader, ctx, _tick| Ok(ctx.write_log("still here")))?;
    ///         Ok(())
    ///     }
    /// }
    /// # fn main() {}
    /// ```
    ///
    /// # Errors
    /// If the period is zero, or the plugin has stopped.
    pub fn every(
        &self,
        period: Duration,
        callback: impl FnMut(&mut P, &Self, Tick) -> Done + Send + 'static,
    ) -> io::Result<Watch> {
        self.timer(Timer::every(period), callback)
    }

    /// Calls back when the timer fires, which may go by another clock or a time of day.
    ///
    /// # Errors
    /// If its period is zero, its clock cannot be had, or the plugin has stopped.
    pub fn timer(
        &self,
        timer: Timer,
        mut callback: impl FnMut(&mut P, &Self, Tick) -> Done + Send + 'static,
    ) -> io::Result<Watch> {
        ek_reactor::__host::check(&timer)?;
        let recurrence =
            if timer.period().is_some() { Recurrence::Periodic } else { Recurrence::one_off() };
        let (watch, trigger) = self.new_watch(recurrence, move |plugin, ctx, firings, watch| {
            let _cancel = CancelOnDrop(Some(watch).filter(|_| timer.period().is_none()));
            callback(plugin, ctx, firings.tick())
        });
        self.add_timer(watch.key, trigger, timer)?;
        Ok(watch)
    }

    /// Calls back while `fd` is ready, for as long as the callback returns `Ok(true)` and does not panic. It is not
    /// looked at again until the callback has run, so a slow plugin slows the other end. Ending the
    /// watch drops `fd`. On Windows it must be a socket.
    ///
    /// The callback may replace `fd`, for example to reconnect, and the new descriptor is then
    /// watched. If it cannot be waited for, the watch ends as if the callback had returned that error.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// use std::io::Read;
    /// use std::net::TcpStream;
    ///
    /// use ek_core::reactor::Interest;
    ///
    /// #[plugin]
    /// #[derive(Default)]
    /// struct Trader;
    ///
    /// #[handlers]
    /// impl Trader {
    ///     #[on_notice]
    ///     fn follow(&mut self, ctx: &Ctx<Self>, stream: TcpStream) -> std::io::Result<()> {
    ///         ctx.watch_fd(stream, Interest::Read, |_trader, _ctx, stream, _ready| {
    ///             let bytes = stream.read(&mut [0; 1024])?;
    ///             Ok(bytes > 0)
    ///         })?;
    ///         Ok(())
    ///     }
    /// }
    /// # fn main() {}
    /// ```
    ///
    /// # Errors
    /// If the descriptor cannot be waited for, or the plugin has stopped.
    pub fn watch_fd<F: AsFd + Send + 'static>(
        &self,
        mut fd: F,
        interest: Interest,
        mut callback: impl FnMut(&mut P, &Self, &mut F, Ready) -> Result<bool, BoxError>
        + Send
        + 'static,
    ) -> io::Result<Watch> {
        self.check_is_live("watches a descriptor")?;
        let duplicate = ek_reactor::__host::Duplicate::new(fd.as_fd())?;
        let watched = duplicate.clone();
        let (watch, trigger) =
            self.new_watch(Recurrence::Input, move |plugin, ctx, firings, watch| {
                let mut cancel = CancelOnDrop(Some(watch));
                if let Some(refusal) = firings.refusal {
                    return Err(refusal.into());
                }
                if callback(plugin, ctx, &mut fd, firings.ready)? {
                    duplicate.follow(fd.as_fd())?;
                    cancel.0 = None;
                    let has_backlog = firings.ready.readable
                        && ctx.is_closing()
                        && ek_reactor::__host::is_readable(fd.as_fd());
                    ctx.watch_again(watch.key, has_backlog);
                }
                Ok(())
            });
        trigger.set_backlog(self.is_closing());
        self.add_source(watch.key, trigger, move |event_loop, trigger| {
            watched.add_to(event_loop, interest, move |ready| {
                trigger.fire(|firings| firings.ready = ready);
            })
        })?;
        Ok(watch)
    }

    /// Calls back once, when the child has exited. The child stays yours: `wait` for it then, which
    /// takes no time, to reap it and learn its status.
    ///
    /// # Errors
    /// If the system cannot watch the child, or the plugin has stopped.
    pub fn watch_child(
        &self,
        child: &mut std::process::Child,
        callback: impl FnOnce(&mut P, &Self) -> Done + Send + 'static,
    ) -> io::Result<Watch> {
        self.check_is_live("watches a child process")?;
        let Some(exit) = ek_reactor::__host::Exit::of(child)? else {
            return self.after(Duration::ZERO, callback);
        };
        let mut callback = Some(callback);
        let (watch, trigger) = self.new_watch(Recurrence::Once, move |plugin, ctx, _, watch| {
            watch.cancel();
            callback.take().map_or(Ok(()), |it| it(plugin, ctx))
        });
        self.add_source(watch.key, trigger, move |event_loop, trigger| {
            ek_reactor::__host::add_exit_of(event_loop, exit, move |_| {
                trigger.tick(1);
                Ok(())
            })
        })?;
        Ok(watch)
    }

    /// Calls back with the paths that have changed, as [`EventLoop::add_path`] does.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// #[plugin]
    /// #[derive(Default)]
    /// struct Trader;
    ///
    /// #[handlers]
    /// impl Trader {
    ///     #[on_start]
    ///     fn start(&mut self, ctx: &Ctx<Self>) -> std::io::Result<()> {
    ///         ctx.watch_path("orders", |_trader, ctx, paths| Ok(ctx.write_log(format!("{paths:?} changed"))))?;
    ///         Ok(())
    ///     }
    /// }
    /// # fn main() {}
    /// ```
    ///
    /// # Errors
    /// If the path's directory does not exist or cannot be watched, or the plugin has stopped.
    pub fn watch_path(
        &self,
        path: impl AsRef<std::path::Path>,
        mut callback: impl FnMut(&mut P, &Self, Vec<std::path::PathBuf>) -> Done + Send + 'static,
    ) -> io::Result<Watch> {
        self.check_is_live("watches a path")?;
        let path = path.as_ref().to_owned();
        let (watch, trigger) = self.new_watch(Recurrence::Input, move |plugin, ctx, firings, _| {
            callback(plugin, ctx, firings.paths.into_iter().collect())
        });
        self.add_source(watch.key, trigger, move |event_loop, trigger| {
            event_loop.add_path(path.clone(), move |_, changed| {
                trigger.fire(|firings| {
                    for one in changed {
                        ek_reactor::__host::note_change(&mut firings.paths, &path, one);
                    }
                });
                Ok(())
            })
        })?;
        Ok(watch)
    }

    /// A new watch, and the trigger that runs its callback.
    fn new_watch(
        &self,
        recurrence: Recurrence,
        mut callback: impl FnMut(&mut P, &Self, Firings, &Watch) -> Done + Send + 'static,
    ) -> (Watch, Arc<Trigger>) {
        let watch = Watch { key: self.new_key(), router: Arc::downgrade(&self.wiring.router) };
        let own = watch.clone();
        let erased: Callback = Box::new(move |plugin: &mut dyn Any, ctx: &dyn Any, firings| {
            let typed = plugin.downcast_mut().zip(ctx.downcast_ref());
            let (plugin, ctx) = typed.ok_or("a watch came to another plugin")?;
            callback(plugin, ctx, firings, &own)
        });
        (
            watch,
            self.trigger(Route::of_watches(&self.wiring.address.routes), recurrence, Some(erased)),
        )
    }
}

impl PluginContext {
    fn new_key(&self) -> WatchKey {
        self.instance.has_watched.store(true, Relaxed);
        WatchKey { lifetime: Lifetime::Start(self.instance.mailbox.id), number: next_serial() }
    }

    fn trigger(
        &self,
        route: u32,
        recurrence: Recurrence,
        callback: Option<Callback>,
    ) -> Arc<Trigger> {
        Trigger::new(
            &self.instance.mailbox,
            route,
            recurrence,
            &self.wiring.router.watches.gate,
            callback,
        )
    }

    /// Lets a descriptor's callback run again. A backlog is read before the plugin stops, if time allows.
    fn watch_again(&self, key: WatchKey, has_backlog: bool) {
        let watches = &self.wiring.router.watches;
        let Some(trigger) = watches.trigger(key) else { return };
        trigger.set_backlog(has_backlog);
        if has_backlog && self.instance.last_input.has_time() {
            trigger.fire_readable();
        } else {
            watches.rearm(key, trigger);
        }
    }

    fn check_is_live(&self, what: &'static str) -> io::Result<()> {
        if self.refuse_in_simulation(what) {
            let text = format!("`{}` {what}, which cannot be simulated", self.name());
            return Err(io::Error::new(io::ErrorKind::Unsupported, text));
        }
        Ok(())
    }

    fn check_running(&self) -> io::Result<()> {
        if self.instance.mailbox.is_down() {
            return Err(io::Error::other(format!("`{}` has stopped", self.name())));
        }
        Ok(())
    }

    fn add_source(
        &self,
        key: WatchKey,
        trigger: Arc<Trigger>,
        add: impl FnOnce(&mut EventLoop, Arc<Trigger>) -> io::Result<SourceId> + Send + 'static,
    ) -> io::Result<()> {
        self.check_running()?;
        let fired = trigger.clone();
        self.wiring.router.watches.add_source(key, Some(trigger), |it| add(it, fired))
    }

    fn add_timer(&self, key: WatchKey, trigger: Arc<Trigger>, timer: Timer) -> io::Result<()> {
        self.check_running()?;
        let Router { watches, engine, .. } = &*self.wiring.router;
        watches.add_timer(key, trigger, timer, &engine.clock)
    }

    /// Starts the timers and signals that the plugin's routes declare.
    pub(crate) fn watch_routes(&self) -> io::Result<()> {
        for (route, declared) in (0..).zip(self.wiring.address.routes.iter()) {
            match declared.kind {
                RouteKind::Timer(period) => {
                    self.add_timer(
                        self.new_key(),
                        self.trigger(route, Recurrence::Periodic, None),
                        Timer::every(period),
                    )?;
                }
                RouteKind::Signals(_) if self.wiring.router.engine.clock.is_simulation() => {
                    let text = format!(
                        "`{}` never runs, since a simulation has no signals",
                        declared.name
                    );
                    self.wiring.router.log(Level::Warn, self.name(), text);
                }
                RouteKind::Signals(signals) => {
                    signals.iter().try_for_each(|&signal| self.watch_signal(route, signal))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// After a restart it is watched already.
    fn watch_signal(&self, route: u32, signal: ek_reactor::Signal) -> io::Result<()> {
        let lifetime = Lifetime::Instance(self.instance.mailbox.id);
        let key = WatchKey { lifetime, number: u64::from(route) << 32 | signal as u64 };
        if self.wiring.router.watches.has(key) {
            return Ok(());
        }
        self.add_source(
            key,
            self.trigger(route, Recurrence::Input, None),
            move |event_loop, trigger| {
                event_loop.add_signal(signal, move |_, signal| {
                    trigger.fire(|firings| firings.signal = Some(signal));
                    Ok(())
                })
            },
        )
    }

    /// Whether this instance has a timer or watch. Only its actor may call this.
    #[inline]
    pub(crate) fn has_watches(&self) -> bool {
        let Instance { has_watched, mailbox, .. } = &*self.instance;
        if has_watched.load(Relaxed) {
            has_watched
                .store(self.wiring.router.watches.has_any(Lifetime::Start(mailbox.id)), Relaxed);
        }
        has_watched.load(Relaxed)
    }

    /// Cancels all that this instance has registered, and waits until that has been let go. Only its
    /// actor may call this.
    pub(crate) fn cancel_watches(&self) {
        if !self.instance.has_watched.load(Relaxed) {
            return;
        }
        let mailbox = &self.instance.mailbox;
        let (watches, lifetime) = (&self.wiring.router.watches, Lifetime::Start(mailbox.id));
        let readable = watches.readable(lifetime);
        if !readable.is_empty() {
            let backlogs = readable.iter().filter(|trigger| trigger.has_backlog()).count();
            self.instance.last_input.count_unread(backlogs as u64);
            let text =
                format!("stopped with input unread in {} watched descriptor(s)", readable.len());
            self.wiring.router.log(Level::Warn, self.name(), text);
        }
        if let expired @ 1.. = watches.end(lifetime) {
            mailbox.count_expired_timers(expired);
            let text = format!(
                "{expired} one-off timer(s) expired, since it stopped before they could run"
            );
            self.wiring.router.log(Level::Warn, self.name(), text);
        }
    }
}
