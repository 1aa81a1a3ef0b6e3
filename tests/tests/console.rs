//! Windows' console events. Each scenario runs in a process of its own, with a console of its own: this
//! binary again, with a variable in its environment.
#![cfg(windows)]
#![expect(unsafe_code, reason = "console events have no safe form")]

use std::os::windows::process::CommandExt;
use std::process::{Command, Stdio};

use ek_core::prelude::*;
use ek_core::reactor::Signal;
use ek_tests::*;
use windows_sys::Win32::Foundation::STATUS_CONTROL_C_EXIT;
use windows_sys::Win32::System::Console::{
    CTRL_BREAK_EVENT, CTRL_C_EVENT, CTRL_CLOSE_EVENT, GenerateConsoleCtrlEvent,
    SetConsoleCtrlHandler,
};
use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleA, GetProcAddress};
use windows_sys::Win32::System::Threading::CREATE_NO_WINDOW;

/// In the test, runs the scenario and returns its exit code and output. In that process, is it.
fn scenario(body: impl FnOnce()) -> (Option<i32>, String) {
    if std::env::var_os("EK_SCENARIO").is_some() {
        // SAFETY: it touches no memory. It undoes a parent's choice to ignore Ctrl-C.
        unsafe { SetConsoleCtrlHandler(None, 0) };
        body();
        std::process::exit(0);
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]);
    command.env("EK_SCENARIO", "1").creation_flags(CREATE_NO_WINDOW).stdin(Stdio::null());
    let output = command.output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn raise(event: u32) {
    if event == CTRL_C_EVENT {
        // SAFETY: it touches no memory.
        return assert_ne!(unsafe { GenerateConsoleCtrlEvent(event, 0) }, 0);
    }
    // No call closes a console, and Wine cannot send Ctrl-Break, so this starts the thread that Windows would.
    // SAFETY: both names end with NUL, and `CtrlRoutine` has this type.
    let routine: extern "system" fn(usize) -> u32 = unsafe {
        let module = GetModuleHandleA(c"kernelbase.dll".as_ptr().cast());
        std::mem::transmute(GetProcAddress(module, c"CtrlRoutine".as_ptr().cast()).unwrap())
    };
    std::thread::spawn(move || {
        routine(event as usize);
        if event == CTRL_CLOSE_EVENT {
            std::process::exit(STATUS_CONTROL_C_EXIT);
        }
    });
}

fn run_drains_after(event: u32) {
    let (code, output) = scenario(|| {
        let early = Puppet::default().starting(move |ctx| {
            raise(event);
            ctx.task(ctx.sleep(10 * BRIEFLY), |_, ctx, ()| Ok(ctx.me().note(7).send()?));
            Ok(())
        });
        let seen = early.seen.clone();
        quiet().plugin(early).run().unwrap();
        println!("handled {:?}", seen.all());
    });
    assert!(code == Some(0) && output.contains("handled [7]"), "{code:?} {output}");
}

#[test]
fn run_drains_after_ctrl_c() {
    run_drains_after(CTRL_C_EVENT);
}

#[test]
fn run_drains_after_ctrl_break() {
    run_drains_after(CTRL_BREAK_EVENT);
}

#[test]
fn run_drains_when_the_console_closes() {
    run_drains_after(CTRL_CLOSE_EVENT);
}

#[test]
fn a_second_ctrl_c_ends_the_process_at_once() {
    let (code, output) = scenario(|| {
        let stuck = Puppet::default().stopping(|_| {
            raise(CTRL_C_EVENT);
            std::thread::sleep(PATIENCE);
            Ok(())
        });
        let engine = quiet().plugin(stuck).handle_signals().start().unwrap();
        raise(CTRL_C_EVENT);
        let _ = engine.run();
    });
    assert_eq!(code, Some(STATUS_CONTROL_C_EXIT), "{output}");
}

#[test]
fn a_plugin_gets_ctrl_c_until_its_engine_has_closed() {
    #[plugin(manual)]
    #[derive(Default)]
    struct Listening;

    #[handlers]
    impl Listening {
        #[on_signal(SIGINT)]
        fn heard(&self, ctx: &Ctx<Self>, signal: Signal) {
            println!("heard {signal:?}");
            ctx.request_close();
        }

        #[cfg(unix)]
        #[on_signal(SIGHUP)]
        fn left_out(&self) {}
    }

    let (code, output) = scenario(|| {
        let engine = quiet().with::<Listening>().start().unwrap();
        raise(CTRL_C_EVENT);
        eventually(|| engine.stats()["listening"].handled == 1);
        engine.close().unwrap();
        raise(CTRL_C_EVENT);
        std::thread::sleep(PATIENCE);
        println!("survived");
    });
    assert!(output.contains("heard SIGINT") && !output.contains("survived"), "{code:?} {output}");
}
