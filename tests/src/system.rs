//! Sockets and children, as each system has them.

use std::process::{Command, Stdio};

/// One end of a connection.
#[cfg(unix)]
pub type Socket = std::os::unix::net::UnixStream;
/// One end of a connection.
#[cfg(windows)]
pub type Socket = std::net::TcpStream;

/// Both ends of a connection.
#[cfg(unix)]
pub fn socket_pair() -> (Socket, Socket) {
    Socket::pair().unwrap()
}

/// Both ends of a connection.
#[cfg(windows)]
pub fn socket_pair() -> (Socket, Socket) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let ours = Socket::connect(listener.local_addr().unwrap()).unwrap();
    let theirs = listener.accept().unwrap().0;
    [&ours, &theirs].into_iter().for_each(|it| it.set_nodelay(true).unwrap());
    (ours, theirs)
}

/// A child that exits with this code once its `stdin` has been dropped.
pub fn child_that_exits(code: i32) -> std::process::Child {
    let (shell, flag, read) =
        if cfg!(windows) { ("cmd", "/c", "set /p line= &") } else { ("sh", "-c", "read line;") };
    let mut command = Command::new(shell);
    command
        .args([flag, &format!("{read} exit {code}")])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap()
}
