//! Debian's threaded web servers on loopback, each with eight workers and one page.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use super::{Finished, Running, Scratch, Watched, wait_until};

pub const APACHE: &str = "/usr/sbin/apache2";
pub const CIVETWEB: &str = "/usr/bin/civetweb";
const PAGE: &[u8] = &[b'x'; 10_000];

pub struct Server {
    running: Running,
    pub port: u16,
    _scratch: Scratch,
}

impl Server {
    /// `options` are those of `nvthreads run`, or none for a plain run. `settings` are Apache's.
    pub fn start(program: &str, options: &str, settings: &str) -> Self {
        let scratch = Scratch::new();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let (top, address) = (scratch.dir().display(), format!("127.0.0.1:{port}"));
        // Started by root, Apache serves as another user.
        std::fs::set_permissions(scratch.dir(), PermissionsExt::from_mode(0o755)).unwrap();
        scratch.write("page", PAGE);
        let arguments = if program == APACHE {
            let modules = "/usr/lib/apache2/modules";
            let configuration = format!(
                "LoadModule mpm_worker_module {modules}/mod_mpm_worker.so
                LoadModule authz_core_module {modules}/mod_authz_core.so
                ServerName localhost\nServerRoot {top}\nDocumentRoot {top}\nListen {address}
                PidFile pid\nErrorLog /dev/stderr\nUser nobody\nGroup nogroup
                ThreadsPerChild 8\nMaxRequestWorkers 8\nMaxKeepAliveRequests 0\n{settings}\n"
            );
            format!("-X -f {}", scratch.write("httpd.conf", configuration).display())
        } else {
            format!(
                "-listening_ports {address} -document_root {top} -num_threads 8 \
                 -enable_keep_alive yes -tcp_nodelay 1"
            )
        };
        let mut command = scratch.command(program);
        if !options.is_empty() {
            command = scratch.nvthreads(["run"]);
            command.args(options.split(' ')).args(["--", program]);
        }
        let running = command.args(arguments.split(' ')).start();
        wait_until("it listens", || running.has_ended() || TcpStream::connect(&address).is_ok());
        assert!(!running.has_ended(), "{}", running.errors());
        Self { running, port, _scratch: scratch }
    }

    pub fn serves_its_page(&self) -> bool {
        let (mut reply, patience) = (Vec::new(), std::time::Duration::from_secs(60));
        let mut ask = || {
            let mut server = TcpStream::connect(("127.0.0.1", self.port))?;
            server.set_read_timeout(Some(patience))?;
            server.write_all(b"GET /page HTTP/1.0\r\n\r\n")?;
            server.read_to_end(&mut reply)
        };
        ask().is_ok() && reply.ends_with(PAGE)
    }

    pub fn stop(self) -> Finished {
        self.running.signal(Signal::KILL);
        self.running.finish()
    }
}
