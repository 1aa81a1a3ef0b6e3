//! The event loop beside calloop and tokio, with a bare epoll loop as the limit.

use std::cell::{Cell, RefCell};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Instant;

use calloop::generic::Generic;
use calloop::timer::TimeoutAction;
use ek_core::reactor::{EventLoop, Interest, Timer};
use rustix::event::{EventfdFlags, epoll, eventfd};

use crate::work::{PACE, each, percentile};

/// How many of the descriptors are ready. They stay so, and the callbacks only count.
const READY: usize = 10;

#[derive(Clone, Copy)]
pub enum Loop {
    Ours,
    /// Ours, with callbacks that may replace their descriptors.
    OursReplaceable,
    Calloop,
    /// A bare epoll loop for descriptors, and tokio for timers.
    Other,
}

fn descriptors(count: usize) -> impl Iterator<Item = OwnedFd> {
    (0..count).map(move |at| {
        eventfd(u32::from(at % (count / READY) == 0), EventfdFlags::CLOEXEC).unwrap()
    })
}

/// Nanoseconds for each event dispatched.
pub fn dispatch(which: Loop, watched: usize, count: u64) -> f64 {
    let events = Rc::new(Cell::new(0));
    let counter = || {
        let events = events.clone();
        move || events.set(events.get() + 1)
    };
    let mut turn: Box<dyn FnMut()> = match which {
        Loop::Ours => {
            let mut event_loop = EventLoop::new().unwrap();
            for (fd, count) in descriptors(watched).zip(std::iter::repeat_with(counter)) {
                event_loop
                    .add_fixed_io(fd, Interest::Read, move |_, _, _| {
                        count();
                        Ok(())
                    })
                    .unwrap();
            }
            Box::new(move || _ = event_loop.run(None).unwrap())
        }
        Loop::OursReplaceable => {
            let mut event_loop = EventLoop::new().unwrap();
            for (fd, count) in descriptors(watched).zip(std::iter::repeat_with(counter)) {
                event_loop
                    .add_io(fd, Interest::Read, move |_, _, _| {
                        count();
                        Ok(())
                    })
                    .unwrap();
            }
            Box::new(move || _ = event_loop.run(None).unwrap())
        }
        Loop::Calloop => {
            let mut event_loop = calloop::EventLoop::<()>::try_new().unwrap();
            for (fd, count) in descriptors(watched).zip(std::iter::repeat_with(counter)) {
                let source = Generic::new(fd, calloop::Interest::READ, calloop::Mode::Level);
                event_loop
                    .handle()
                    .insert_source(source, move |_, _, _| {
                        count();
                        Ok(calloop::PostAction::Continue)
                    })
                    .unwrap();
            }
            Box::new(move || event_loop.dispatch(None, &mut ()).unwrap())
        }
        Loop::Other => {
            let (poll, fds) = (
                epoll::create(epoll::CreateFlags::CLOEXEC).unwrap(),
                descriptors(watched).collect::<Vec<_>>(),
            );
            fds.iter().for_each(|fd| {
                epoll::add(&poll, fd, epoll::EventData::new_u64(0), epoll::EventFlags::IN).unwrap()
            });
            let (mut ready, count) = (Vec::with_capacity(1024), counter());
            Box::new(move || {
                let _open = &fds;
                epoll::wait(&poll, rustix::buffer::spare_capacity(&mut ready), None).unwrap();
                ready.drain(..).for_each(|_| count());
            })
        }
    };
    let (turns, begun) = (count / READY as u64, Instant::now());
    (0..turns).for_each(|_| turn());
    assert_eq!(events.get(), turns * READY as u64);
    each(begun, events.get())
}

/// This percentile of how late a timer of 1 ms fires.
pub fn lateness(which: Loop, wanted: usize, count: u64) -> f64 {
    let times = Rc::new(RefCell::new(Vec::new()));
    let stopwatch = || {
        let (times, due) = (times.clone(), Instant::now() + PACE);
        move || {
            times
                .borrow_mut()
                .push(Instant::now().checked_duration_since(due).expect("it was early"))
        }
    };
    let (mut ours, mut theirs) =
        (EventLoop::new().unwrap(), calloop::EventLoop::<()>::try_new().unwrap());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    for fired in 0..count as usize {
        let stop = stopwatch();
        match which {
            Loop::Ours | Loop::OursReplaceable => {
                ours.add_timer(Timer::after(PACE), move |_, _| {
                    stop();
                    Ok(())
                })
                .unwrap();
                ours.run(None).unwrap();
            }
            Loop::Calloop => {
                let timer = calloop::timer::Timer::from_duration(PACE);
                theirs
                    .handle()
                    .insert_source(timer, move |_, _, _| {
                        stop();
                        TimeoutAction::Drop
                    })
                    .unwrap();
                while times.borrow().len() == fired {
                    theirs.dispatch(None, &mut ()).unwrap();
                }
            }
            Loop::Other => runtime.block_on(async {
                tokio::time::sleep(PACE).await;
                stop();
            }),
        }
    }
    assert_eq!(times.borrow().len() as u64, count);
    percentile(times.take(), wanted)
}
